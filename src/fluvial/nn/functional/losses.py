"""Loss functions."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arrays.reductions import check_inexact, peak_of, widened
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import checked
from fluvial.primitives.logic import choose

__all__ = ["cross_entropy", "l1_loss", "mse_loss", "nll_loss"]


def checked_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`size_average` and `reduce` are the older spelling of `reduction`, and override it."""
    if size_average is not None or reduce is not None:
        return "none" if reduce not in (None, True) else "sum" if size_average not in (None, True) else "mean"
    if reduction not in ("none", "sum", "mean"):
        raise error(ValueError, f"reduction must be 'none', 'sum' or 'mean', but got {reduction!r}.")
    return reduction


def _reduced(losses: Tensor, reduction: str, total_weight: Tensor | None = None) -> Tensor:
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


def _distance(
    measure: Callable[[Tensor], Tensor], input: Tensor, target: Tensor, reduction: str, weight: Tensor | None
) -> Tensor:
    shape = list(tensor_argument(input).shape)
    if tensor_argument(target).shape != input.shape:
        warnings.warn(
            f"`target` is {list(target.shape)} but `input` is {shape}, so the loss broadcasts them.", stacklevel=1
        )
    if weight is not None and tensor_argument(weight).shape != input.shape:
        raise error(ValueError, f"`weight` must have the shape of `input`, {shape}, but has {list(weight.shape)}.")
    losses = measure(input - target)
    return _reduced(losses, reduction) if weight is None else _reduced(losses * weight, reduction, weight.sum())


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
    return _distance(Tensor.square, input, target, checked_reduction(size_average, reduce, reduction), weight)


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
    return _distance(Tensor.abs, input, target, checked_reduction(size_average, reduce, reduction), weight)


class _Classes:
    """The class dimension of `input`, and the weight of each class."""

    def __init__(self, input: Tensor, weight: Tensor | None) -> None:
        check_inexact(tensor_argument(input).dtype)
        if not input.ndim:
            raise error(IndexError, "`input` needs a dimension of classes, but is 0-d.")
        self.dim = min(1, input.ndim - 1)
        self.count = input.shape[self.dim]
        if weight is not None and tensor_argument(weight).shape != (self.count,):
            raise error(RuntimeError, f"expected a weight for each of {self.count} classes, not {list(weight.shape)}.")
        self.weight = weight
        self.input = input

    def weighted(self, scores: Tensor) -> Tensor:
        return scores if self.weight is None else scores * self.weight.view(-1, *[1] * (scores.ndim - self.dim - 1))

    def targets(self, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor, Tensor]:
        """The classes, which of them count, and the weight of each."""
        shape = self.input.shape[: self.dim] + self.input.shape[self.dim + 1 :]
        if tensor_argument(target).dtype not in (dtypes.int64, dtypes.uint8):
            raise error(RuntimeError, f"class indices must be int64, but got {target.dtype}. Use `long()`.")
        if target.shape != shape:
            kind = ValueError if target.ndim == len(shape) and target.shape[:1] != shape[:1] else RuntimeError
            raise error(
                kind,
                f"`input` is {list(self.input.shape)}, so `target` must be {list(shape)}, not {list(target.shape)}.",
            )
        counts = target != checked_sizes([ignore_index])[0]
        classes = checked(choose(counts, target, 0), self.count)
        weight = 1 if self.weight is None else self.weight[classes]
        return classes, counts, counts.to(dtypes.widened(self.input.dtype)) * weight

    def pick(self, scores: Tensor, classes: Tensor) -> Tensor:
        # A masked sum, unlike a gather, shares the pass that reads the scores anyway, and works on split classes.
        return choose(indices_along(scores, self.dim) == classes.unsqueeze(self.dim), scores, 0).sum(self.dim)


@fused
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negated log-probability, in `input`, of each class in `target`.

    >>> nll_loss(flow.tensor([[-1.0, -2.0]]), flow.tensor([1]))
    tensor(2.)
    """
    reduction, classes = checked_reduction(size_average, reduce, reduction), _Classes(input, weight)
    chosen, counts, weights = classes.targets(target, ignore_index)
    losses = choose(counts, -classes.pick(widened(input), chosen) * weights, 0)
    return _reduced(losses, reduction, weights.sum()).to(input.dtype)


@fused
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross entropy between the softmax of `input` and `target`, which holds classes or their probabilities.

    >>> cross_entropy(flow.zeros(2, 4), flow.tensor([3, -100]))
    tensor(1.3863)
    """
    if not 0 <= label_smoothing <= 1:
        raise error(RuntimeError, f"label_smoothing must be between 0 and 1, but got {label_smoothing}.")
    reduction = checked_reduction(size_average, reduce, reduction)
    classes, x = _Classes(input, weight), widened(input)
    shifted = x - peak_of(x, classes.dim)
    log_total = shifted.exp().sum(classes.dim).log()

    def surprise() -> Tensor:
        return classes.weighted(log_total.unsqueeze(classes.dim) - shifted)

    if tensor_argument(target).shape == input.shape:
        check_inexact(target.dtype)
        if ignore_index >= 0:
            raise error(RuntimeError, "ignore_index needs a target of class indices, not of probabilities.")
        smoothed = target * (1 - label_smoothing) + label_smoothing / max(classes.count, 1)
        return _reduced((smoothed * surprise()).sum(classes.dim), reduction).to(input.dtype)
    chosen, counts, weights = classes.targets(target, ignore_index)
    losses = (log_total - classes.pick(shifted, chosen)) * weights
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * surprise().mean(classes.dim)
    return _reduced(choose(counts, losses, 0), reduction, weights.sum()).to(input.dtype)
