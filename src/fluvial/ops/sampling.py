"""Draws from distributions with parameters, as new tensors and in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from fluvial.core.errors import error
from fluvial.core.generator import Generator
from fluvial.core.meta import broadcast_shapes, checked_sizes
from fluvial.core.promotion import get_default_dtype
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arrays import searchsorted
from fluvial.ops.creation import Options, checked_dtype, made, shaped_like
from fluvial.ops.forms import op, with_out
from fluvial.ops.limits import finfo
from fluvial.ops.random import draw, integer_bounds, integers, precision_for, standard_normal, standard_uniform
from fluvial.primitives.mutation import write
from fluvial.primitives.quantiles import binomial_quantile, gamma_quantile, poisson_quantile

__all__ = ["bernoulli", "binomial", "multinomial", "normal", "poisson"]


def _check_positive(**parameters: float) -> None:
    for name, value in parameters.items():
        if not value > 0:
            raise error(RuntimeError, f"`{name}` must be positive, but got {value}.")


def _check_deviation(std: float) -> None:
    if not std >= 0:
        raise error(RuntimeError, f"`std` cannot be negative, but got {std}.")


def _open_draw(like: Tensor, generator: Generator | None, *check: Any) -> Tensor:
    """A float64 in (0, 1)."""
    return draw(like, generator, dtypes.float64, *check).clamp(min=2.0**-54)


def _real(input: Tensor) -> Tensor:
    precision_for(tensor_argument(input).dtype)
    return input.detach()


@op
def bernoulli(input: Tensor, p: Tensor | float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability in `input`, or with `p` if that is given, and otherwise 0.

    >>> bernoulli(flow.tensor([0.0, 1.0]))
    tensor([0., 1.])
    """
    tensor_argument(input)
    p = input if p is None else p
    if isinstance(p, Tensor):
        p = _real(p).expand_as(input)
        drawn = draw(input, generator, precision_for(p.dtype), (p >= 0) & (p <= 1), "probabilities must lie in [0, 1].")
    elif 0 <= p <= 1:
        drawn = draw(input, generator)
    else:
        raise error(RuntimeError, f"`p` must lie in [0, 1], but got {p}.")
    return (drawn < p).to(input.dtype).contiguous()


@op
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn in proportion to the weights in each row of `input`.

    >>> multinomial(flow.tensor([0.0, 3.0]), 1)
    tensor([1])
    """
    (count,) = checked_sizes([[num_samples]])
    if tensor_argument(input).ndim not in (1, 2) or not input.is_floating_point() or count <= 0:
        raise error(RuntimeError, f"cannot draw {count} samples from {input._meta}: pass rows of float weights.")
    if count > input.shape[-1] and not (replacement and input.shape[-1]):
        raise error(RuntimeError, f"cannot draw {count} samples from {input.shape[-1]} categories.")
    weights = input.detach().double()
    largest = weights.amax(-1, keepdim=True)
    are_valid = (weights >= 0).all(-1, keepdim=True) & (largest > 0) & largest.isfinite()
    check = are_valid, "weights must be finite, not negative, and not all 0."
    if replacement:
        totals = (weights / largest).cumsum(-1)
        shares = _open_draw(shaped_like(input, (*input.shape[:-1], count)), generator, *check)
        return searchsorted(totals, shares * totals[..., -1:])
    # Of exponential clocks that tick at these rates, each is first in proportion to its rate.
    speeds = weights / largest / -_open_draw(weights, generator, *check).log()
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


@with_out
def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draws from normal distributions. Two numbers need a `size`. As in PyTorch, the gradients are zero.

    >>> normal(flow.tensor([1.0, 5.0]), 0.0)
    tensor([1., 5.])
    """
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if bool(tensors) == (size is not None) or (tensors and options.keys() - {"dtype"}):
        raise error(TypeError, "expected a tensor among `mean` and `std`, or else two numbers and a `size`.")
    if not isinstance(std, Tensor):
        _check_deviation(std)
    if size is not None:
        shape, dtype = checked_sizes([size]), get_default_dtype()
        return made(lambda like, dtype: standard_normal(like, dtype, generator) * std + mean, shape, dtype, options)
    center = tensors[0]
    if len(tensors) == 2:
        center = center.expand(broadcast_shapes(center.shape, tensors[1].shape))
    if isinstance(std, Tensor) and std.is_complex():
        raise error(RuntimeError, f"`std` must be real, but is {std.dtype}.")
    check = (std >= 0, "`std` cannot be negative.") if isinstance(std, Tensor) else ()
    like = shaped_like(center, center.shape)
    dtype = checked_dtype(options.get("dtype"), center.dtype)
    drawn = (standard_normal(like, dtype, generator, *check) * std + mean).to(dtype).contiguous()
    return drawn.where(like.new_zeros((), dtype=dtypes.bool), drawn.detach())


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts of events, each with its mean in `input`.

    >>> poisson(flow.zeros(2))
    tensor([0., 0.])
    """
    rates = _real(input).double()
    shares = _open_draw(input, generator, (rates >= 0) & (rates < 2.0**62), "rates must be finite, and not negative.")
    return poisson_quantile(shares, rates).to(input.dtype)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The successes among `count` trials, each with the probability `prob`.

    >>> binomial(flow.tensor([5.0, 5.0]), flow.tensor([0.0, 1.0]))
    tensor([0., 5.])
    """
    if not (tensor_argument(count).dtype.is_floating_point and tensor_argument(prob).dtype.is_floating_point):
        raise error(ValueError, f"expected floating-point tensors, but got {count.dtype} and {prob.dtype}.")
    shape = broadcast_shapes(count.shape, prob.shape)
    trials, chance = count.detach().double().floor().expand(shape), prob.detach().double()
    are_valid = (trials >= 0) & (trials < 2.0**53) & (chance >= 0) & (chance <= 1)
    shares = _open_draw(trials, generator, are_valid, "counts must be finite and not negative, and `prob` in [0, 1].")
    return binomial_quantile(shares, trials, chance).to(count.dtype)


def log_standard_gamma(shapes: Tensor, generator: Generator | None = None) -> Tensor:
    """The logarithms, in float64, of gamma draws. They can be differentiated once by `shapes`."""
    wide = shapes.double()
    share = _open_draw(shapes, generator, wide > 0, "the shapes of gamma distributions must be positive.")
    # A draw for a small shape underflows. That for the next larger one does not, and a uniform's root scales it down.
    return gamma_quantile(wide + 1, share).log() + _open_draw(shapes, generator).log() / wide


@method
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with 1 with probability `p`, and otherwise with 0."""
    return write(input, bernoulli(input, p, generator=generator))


@method
def uniform_(
    input: Tensor, start: float = 0, /, to: float = 1, *, generator: Generator | None = None, **named: float
) -> Tensor:
    """Fill this tensor with numbers drawn uniformly from [start, to). As a keyword, `start` is called `from`."""
    start = _with_from(start, named)
    if not 0 <= to - start < math.inf:
        raise error(RuntimeError, f"the range [{start}, {to}) must be finite, with the lower end first.")
    corner = complex(start, start) if input.dtype.is_complex else start
    return write(input, standard_uniform(input.detach(), input.dtype, generator) * (to - start) + corner)


def _with_from(start: Any, named: dict[str, Any]) -> Any:
    if unknown := named.keys() - {"from"}:
        raise error(TypeError, f"got an unexpected keyword argument {unknown.pop()!r}.")
    return named.get("from", start)


@method
def random_(
    input: Tensor, *bounds: int | None, to: int | None = None, generator: Generator | None = None, **named: int
) -> Tensor:
    """Fill this tensor with integers from [from, to), or [0, to), or else up to the last that the dtype holds."""
    if len(bounds) + (to is not None) + len(named) > 2:
        raise error(TypeError, f"expected at most two bounds, but got {bounds}, to={to} and {named}.")
    given: Any = (0, 0, *bounds) if to is None and bounds else (0, *bounds, to)
    low, high = given[-2:]
    high = integer_bounds(input.dtype)[1] + 1 if high is None else high
    return write(input, integers(input.detach(), input.dtype, _with_from(low, named), high, generator))


@method
def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with numbers drawn from a normal distribution."""
    _check_deviation(std)
    return write(input, standard_normal(input.detach(), input.dtype, generator) * std + mean)


@method
def log_normal_(input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with numbers whose logarithms are normal."""
    _check_positive(std=std)
    return write(input, (standard_normal(input.detach(), precision_for(input.dtype), generator) * std + mean).exp())


@method
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with waiting times for events at the rate `lambd`. None is 0 unless that is infinite."""
    _check_positive(lambd=lambd)
    times = -_open_draw(_real(input), generator).log() / lambd
    return write(input, times if lambd == math.inf else times.clamp(min=finfo(input.dtype).tiny))


@method
def cauchy_(input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with numbers drawn from a Cauchy distribution."""
    _check_positive(sigma=sigma)
    return write(input, (math.pi * (_open_draw(_real(input), generator) - 0.5)).tan() * sigma + median)


@method
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill this tensor with the number of trials up to the first success, which each has with probability `p`."""
    if not 0 < p < 1 or input.dtype.is_complex or input.dtype is dtypes.bool:
        raise error(RuntimeError, f"expected `p` in (0, 1) and a real tensor, but got {p} and {input.dtype}.")
    return write(input, (_open_draw(input.detach(), generator).log() / math.log1p(-p)).ceil())
