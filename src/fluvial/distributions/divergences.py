"""Closed forms of the KL divergence."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor
from fluvial.distributions.categories import Categorical, OneHotCategorical
from fluvial.distributions.combined import Independent
from fluvial.distributions.counts import Bernoulli, Binomial, Geometric, Poisson, weighted
from fluvial.distributions.distribution import Distribution, ExponentialFamily
from fluvial.distributions.gaussians import Gaussian
from fluvial.distributions.half_line import Exponential, Gamma, HalfCauchy, HalfNormal, InverseGamma, Pareto, Weibull
from fluvial.distributions.kl import kl_divergence, register_kl, unknown
from fluvial.distributions.proportions import Beta, Dirichlet
from fluvial.distributions.real_line import HALF_LOG_TAU, Cauchy, Gumbel, Laplace, Normal, Uniform, log_beta
from fluvial.distributions.transformed import TransformedDistribution
from fluvial.distributions.utils import _sum_rightmost, euler_constant
from fluvial.nn.functional import logsigmoid


def _infinite(p: Any, q: Any) -> Tensor:
    """For a `p` with values that `q` cannot take."""
    return (p.mean + q.mean).detach().fill_(math.inf)


def _offset(p: Any, q: Any) -> Tensor:
    """The difference of the locations. Half distributions have none: they start at 0."""
    return p.loc - q.loc if hasattr(p, "loc") else 0 * p.scale


@register_kl(Normal, Normal)
@register_kl(HalfNormal, HalfNormal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return (ratio + (_offset(p, q) / q.scale).square() - 1 - ratio.log()) / 2


@register_kl(Cauchy, Cauchy)
@register_kl(HalfCauchy, HalfCauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).square() + _offset(p, q).square()) / (4 * p.scale * q.scale)).log()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    distance, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return distance / q.scale + ratio * (-distance / p.scale).exp() - ratio.log() - 1


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    mean_distance = p.scale * math.sqrt(2) * ((-z * z).exp() / math.sqrt(math.pi) + z * z.erf())
    return mean_distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(InverseGamma, InverseGamma)
def _inverse_gammas(p: InverseGamma, q: InverseGamma) -> Tensor:
    return kl_divergence(*(Gamma(x.concentration, x.rate, validate_args=False) for x in (p, q)))


@register_kl(Weibull, Weibull)
def _weibulls(p: Weibull, q: Weibull) -> Tensor:
    k, mean_log = q.concentration, (p.scale / q.scale).log() - euler_constant / p.concentration
    mean_power = (p.scale / q.scale) ** k * (1 + k / p.concentration).lgamma().exp()
    return mean_power - (k - 1) * mean_log - (k / q.scale).log() - p.entropy()


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    return q._log_volume() - p._log_volume() + ((p.concentration - q.concentration) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Gaussian, Gaussian)
def _gaussians(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {list(p.event_shape)} and {list(q.event_shape)} differ.")
    factor, diagonal = p._root()
    batch = broadcast_shapes(p.batch_shape, q.batch_shape)
    columns = factor[(None,) * (len(batch) + 2 - factor.ndim)].movedim(-1, 0)
    trace = q._mahalanobis(columns).sum(0)  # of q's precision times p's covariance
    if diagonal is not None:
        trace = trace + (diagonal * q._precision_diagonal()).sum(-1)
    return q._half_log_det() - p._half_log_det() + (trace + q._mahalanobis(p.loc - q.loc) - p.event_shape[0]) / 2


def _outcome(p: Tensor, q: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """One outcome's part of a discrete divergence. Logarithms may have been kept finite, so `p` and `q` tell zeros."""
    is_zero = log_p.isinf() | log_q.isinf()
    return (p * (log_p - log_q).masked_fill(is_zero, 0)).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _outcome(p.probs, q.probs, p.logits, q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoullis(p: Any, q: Any) -> Tensor:
    success = _outcome(p.probs, q.probs, logsigmoid(p.logits), logsigmoid(q.logits))
    return success + _outcome(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits), logsigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise unknown(p, q)
    return weighted(p.total_count, _bernoullis(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _bernoullis(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) - p.rate + q.rate


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


register_kl(Poisson, Bernoulli)(_infinite)
register_kl(Poisson, Binomial)(_infinite)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise unknown(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise unknown(p, q)
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _within_a_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise unknown(p, q)
    return p._mean_log_density(p) - p._mean_log_density(q)


# The rest are `-entropy(p) - mean over p of log(q)`, where `log(q)` is linear in a few functions with known means.


def _mean_log(p: Distribution) -> Tensor:
    """The mean of `log(x)`. It is never used for a `p` with negative values."""
    match p:
        case Beta():
            return p._dirichlet._mean_log()[..., 0]
        case Exponential():
            return -p.rate.log() - euler_constant
        case Gamma():
            return p.concentration.digamma() - p.rate.log()
        case Pareto():
            return p.scale.log() + 1 / p.alpha
        case Uniform():
            return _mean_log_between(p.low, p.high)
    return p.mean


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _log_mean_decay(p: Any, scale: Tensor) -> Tensor:
    """The logarithm of the mean of `exp(-x / scale)`."""
    match p:
        case Exponential():
            return -(1 / (p.rate * scale)).log1p()
        case Gamma():
            return -p.concentration * (1 / (p.rate * scale)).log1p()
        case Gumbel():
            return (1 + p.scale / scale).lgamma() - p.loc / scale
        case Normal():
            return (p.scale / scale).square() / 2 - p.loc / scale
    width = (p.high - p.low) / scale
    return (-(-width).expm1() / width).log() - p.low / scale


def _bounds(p: Distribution) -> tuple[Any, Any]:
    return getattr(p.support, "lower_bound", -math.inf), getattr(p.support, "upper_bound", math.inf)


def _by_cross_entropy(cross_entropy: Callable[[Any, Any], Tensor], p: Distribution, q: Distribution) -> Tensor:
    (low, high), (least, most) = _bounds(p), _bounds(q)
    divergence, sticks_out = cross_entropy(p, q) - p.entropy(), (low < least) | (high > most)
    if isinstance(sticks_out, Tensor):
        return divergence.masked_fill(sticks_out, math.inf)
    return _infinite(p, q) if sticks_out else divergence


def _to_normal(p: Distribution, q: Normal) -> Tensor:
    return (p.variance + (p.mean - q.loc).square()) / (2 * q.variance) + q.scale.log() + HALF_LOG_TAU


def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return q.rate * p.mean - q.rate.log()


def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    k = q.concentration
    return q.rate * p.mean - (k - 1) * _mean_log(p) + k.lgamma() - k * q.rate.log()


def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    return (p.mean - q.loc) / q.scale + (q.loc / q.scale + _log_mean_decay(p, q.scale)).exp() + q.scale.log()


def _to_pareto(p: Distribution, q: Pareto) -> Tensor:
    return (q.alpha + 1) * _mean_log(p) - q.alpha.log() - q.alpha * q.scale.log()


def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return q.entropy()


def _to_beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    return log_beta(a, b) - (a - 1) * _mean_log(p) - (b - 1) * _mean_log_between(1 - p.high, 1 - p.low)


def _register_cross_entropies() -> None:
    kinds = {Beta, Exponential, Gamma, Gumbel, Laplace, Normal, Pareto, Uniform}
    table: list[tuple[type, Any, Any]] = [
        (Normal, _to_normal, kinds - {Normal}),
        (Exponential, _to_exponential, kinds),
        (Gamma, _to_gamma, kinds),
        (Gumbel, _to_gumbel, kinds - {Beta, Laplace, Pareto}),
        (Pareto, _to_pareto, kinds),
        (Uniform, _to_uniform, kinds),
        (Beta, _to_beta, {Uniform}),
    ]
    for target, cross_entropy, sources in table:
        for source in sources:
            register_kl(source, target)(functools.partial(_by_cross_entropy, cross_entropy))
    for source in kinds - {Beta, Uniform}:
        register_kl(source, Beta)(_infinite)


_register_cross_entropies()
