"""Losses that compare each element with its target, and the reductions that all losses share."""

from __future__ import annotations

import math
import warnings

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.nn.functional.activations import logsigmoid
from fluvial.ops.arguments import check_floating, check_same_dtype, real_number, widened
from fluvial.primitives.indexing import ensured
from fluvial.primitives.logic import choose
from fluvial.primitives.transcendental import logaddexp

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "gaussian_nll_loss", "huber_loss", "kl_div", "l1_loss",
    "mse_loss", "multilabel_soft_margin_loss", "poisson_nll_loss", "smooth_l1_loss", "soft_margin_loss",
]  # fmt: skip

_LEAST_LOGARITHM, _LEAST_VARIANCE = -100, 1e-12


def checked_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`size_average` and `reduce` are the older spelling of `reduction`, and override it."""
    if size_average is not None or reduce is not None:
        return "none" if reduce not in (None, True) else "sum" if size_average not in (None, True) else "mean"
    if reduction not in ("none", "sum", "mean"):
        raise error(ValueError, f"reduction must be 'none', 'sum' or 'mean', but got {reduction!r}.")
    return reduction


def reduced(losses: Tensor, reduction: str, total_weight: Tensor | None = None) -> Tensor:
    if checked_reduction(None, None, reduction) == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


def _ensured(x: Tensor, holds: Tensor, fault: type[Exception], message: str) -> Tensor:
    """`x`, once the kernel that reads it has seen that `holds` is true everywhere."""
    return x + ensured(ops.zeros_like(x, dtype=dtypes.int64), holds, fault, message)


def _difference(input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    shape = list(tensor_argument(input).shape)
    if tensor_argument(target).shape != input.shape:
        warnings.warn(
            f"`target` is {list(target.shape)} but `input` is {shape}, so the loss broadcasts them.", stacklevel=1
        )
    if weight is not None and tensor_argument(weight).shape != input.shape:
        raise error(ValueError, f"`weight` must have the shape of `input`, {shape}, but has {list(weight.shape)}.")
    return input - target


def _weighted(losses: Tensor, reduction: str, weight: Tensor | None) -> Tensor:
    return reduced(losses, reduction) if weight is None else reduced(losses * weight, reduction, weight.sum())


@autocast_float32
@fused
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences.

    >>> mse_loss(flow.tensor([1.0, 3.0]), flow.zeros(2))
    tensor(5.)
    """
    reduction = checked_reduction(size_average, reduce, reduction)
    return _weighted(_difference(input, target, weight).square(), reduction, weight)


@autocast_float32
@fused
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences.

    >>> l1_loss(flow.tensor([1.0, -3.0]), flow.zeros(2))
    tensor(2.)
    """
    reduction = checked_reduction(size_average, reduce, reduction)
    return _weighted(_difference(input, target, weight).abs(), reduction, weight)


def _huber(difference: Tensor, delta: float) -> Tensor:
    check_floating(difference)
    x = widened(difference)
    return choose(x.abs() < delta, 0.5 * x * x, delta * (x.abs() - 0.5 * delta))


@autocast_float32
@fused
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared differences up to `delta`, continued by straight lines.

    >>> huber_loss(flow.tensor([1.0, 4.0]), flow.zeros(2), "none", delta=2.0)
    tensor([0.5000, 6.0000])
    """
    if not delta > 0:
        raise error(RuntimeError, f"delta must be positive, but got {delta}.")
    difference = _difference(input, target, weight)
    losses = _huber(difference, delta).to(difference.dtype)
    return reduced(losses if weight is None else losses * weight, reduction)


@autocast_float32
@fused
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute differences, rounded into a parabola within `beta` of zero.

    >>> smooth_l1_loss(flow.tensor([0.5, 4.0]), flow.zeros(2), reduction="none")
    tensor([0.1250, 3.5000])
    """
    if not beta >= 0:
        raise error(RuntimeError, f"beta cannot be negative, but got {beta}.")
    difference = _difference(input, target)
    losses = (_huber(difference, beta) / beta).to(difference.dtype) if beta else difference.abs()
    return reduced(losses, checked_reduction(size_average, reduce, reduction))


def _check_binary(input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    shape = tensor_argument(input).shape
    if tensor_argument(target).shape != shape:
        raise error(ValueError, f"`target` is {list(target.shape)}, but must be as `input` is, {list(shape)}.")
    check_floating(input, target)
    for weight in weights:
        if weight is not None and broadcast_shapes(shape, tensor_argument(weight).shape) != shape:
            raise error(RuntimeError, f"weights of {list(weight.shape)} do not broadcast to {list(shape)}.")


@autocast_float32
@fused
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross entropy between probabilities. Logarithms are at least -100, so a certain mistake stays finite.

    >>> binary_cross_entropy(flow.tensor([0.5, 0.0]), flow.ones(2), reduction="none")
    tensor([  0.6931, 100.0000])
    """
    reduction = checked_reduction(size_average, reduce, reduction)
    _check_binary(input, target, weight)
    check_same_dtype(input, target, "target")
    x, y = widened(input), widened(target)
    message = "`input` and `target` must lie in [0, 1]. For scores, use binary_cross_entropy_with_logits."
    x = _ensured(x, (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1), RuntimeError, message)
    # The gradient is (x - y) / (x * (1 - x)), with a floor under the divisor.
    fixed = x.detach()
    is_certain = fixed * (1 - fixed) < _LEAST_VARIANCE
    inner = choose(is_certain, 0.5, x)
    yes = choose(is_certain, fixed.log().clamp_min(_LEAST_LOGARITHM), inner.log())
    no = choose(is_certain, (-fixed).log1p().clamp_min(_LEAST_LOGARITHM), (-inner).log1p())
    losses = (y - 1) * no - y * yes + choose(is_certain, (x - fixed) * (fixed - y) / _LEAST_VARIANCE, 0)
    return reduced(losses if weight is None else losses * weight, reduction).to(input.dtype)


@autocast_float32
@fused
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, exact for large scores. `pos_weight` weighs the positive part.

    >>> binary_cross_entropy_with_logits(flow.tensor([-1000.0]), flow.ones(1))
    tensor(1000.)
    """
    reduction = checked_reduction(size_average, reduce, reduction)
    _check_binary(input, target, weight, pos_weight)
    x, y = widened(input), widened(target)
    losses = (1 - y) * x - logsigmoid(x) * (1 if pos_weight is None else 1 + (pos_weight - 1) * y)
    return reduced(losses if weight is None else losses * weight, reduction).to(target.dtype)


@fused
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the labels in the last dimension.

    >>> multilabel_soft_margin_loss(flow.zeros(1, 2), flow.ones(1, 2), reduction="none")
    tensor([0.6931])
    """
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    losses = losses if weight is None else losses * weight
    return reduced(losses.sum(input.ndim - 1) / input.size(-1), checked_reduction(size_average, reduce, reduction))


@autocast_float32
@fused
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1.

    >>> soft_margin_loss(flow.zeros(1), flow.ones(1))
    tensor(0.6931)
    """
    check_floating(input)
    tensor_argument(target)
    losses = logaddexp(-widened(input) * target.expand(input.shape), operand(0))
    return reduced(losses, checked_reduction(size_average, reduce, reduction)).to(input.dtype)


@autocast_float32
@fused
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, where `input` holds log-probabilities.

    The Kullback-Leibler divergence of each example is averaged by `reduction="batchmean"`.

    >>> kl_div(flow.tensor([[-1.0, -2.0]]), flow.tensor([[1.0, 0.0]]), reduction="batchmean")
    tensor(1.)
    """
    check_floating(input, target)
    losses = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    if reduction == "batchmean" and size_average is None and reduce is None:
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return reduced(losses, checked_reduction(size_average, reduce, reduction))


@autocast_float32
@fused
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negated log-likelihood of counts, given a Poisson rate or its logarithm.

    `full` adds Stirling's approximation of `log(target!)`.

    >>> poisson_nll_loss(flow.zeros(1), flow.ones(1))
    tensor(1.)
    """
    product = ops.mul(target, input if log_input else ops.add(input, eps).log())
    losses = ops.sub(ops.exp(input) if log_input else input, product)
    if full:
        counts = choose(target <= 1, 2, target)
        losses = losses + choose(target <= 1, 0, counts * counts.log() - counts + 0.5 * (2 * math.pi * counts).log())
    return reduced(losses, checked_reduction(size_average, reduce, reduction))


@fused
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """The negated log-likelihood of `target`, given a normal distribution's mean and its variance, at least `eps`.

    `var` may lack the last dimension, or have one dimension of size 1. `full` adds the constant term.

    >>> gaussian_nll_loss(flow.zeros(1), flow.ones(1), 1.0)
    tensor(0.5000)
    """
    meta = tensor_argument(input)
    if not isinstance(var, Tensor):
        var = ops.ones_like(input) * real_number(var, "var")
    elif var.shape != meta.shape and var.shape == meta.shape[:-1]:
        var = var.unsqueeze(-1)
    elif var.ndim != meta.ndim or [own for own, size in zip(var.shape, meta.shape) if own != size] not in ([], [1]):
        raise error(ValueError, f"`var` is {list(var.shape)}, which does not fit an input of {list(meta.shape)}.")
    check_floating(var)
    var = _ensured(var, ~(var < 0), ValueError, "`var` cannot be negative.")
    var = choose(var < eps, var - var.detach() + eps, var)  # a variance that is too small can still learn to grow
    losses = 0.5 * (var.log() + ops.sub(input, target).square() / var)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
