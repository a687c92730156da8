"""Losses that score one class for each example."""

from __future__ import annotations

from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.promotion import promote_types
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.nn.functional.layers import linear
from fluvial.nn.functional.losses import checked_reduction, reduced
from fluvial.ops.arguments import check_floating, widened
from fluvial.ops.arrays.reductions import peak_of
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import checked
from fluvial.primitives.logic import choose

__all__ = ["cross_entropy", "linear_cross_entropy", "nll_loss"]


class _Classes:
    """The class dimension of `input`, and the weight of each class."""

    def __init__(self, input: Tensor, weight: Tensor | None) -> None:
        check_floating(input)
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
        if not shape and target.shape == (1,):  # a single example's class may come in a vector
            target = target.squeeze(0)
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


@autocast_float32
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
    return reduced(losses, reduction, weights.sum()).to(input.dtype).contiguous()


@autocast_float32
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
        check_floating(target)
        if ignore_index >= 0:
            raise error(RuntimeError, "ignore_index needs a target of class indices, not of probabilities.")
        smoothed = target * (1 - label_smoothing) + label_smoothing / max(classes.count, 1)
        dtype = promote_types(input.dtype, target.dtype)
        return reduced((smoothed * surprise()).sum(classes.dim), reduction).to(dtype)
    chosen, counts, weights = classes.targets(target, ignore_index)
    losses = (log_total - classes.pick(shifted, chosen)) * weights
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * surprise().mean(classes.dim)
    return reduced(choose(counts, losses, 0), reduction, weights.sum()).to(input.dtype).contiguous()


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: None = None,
) -> Tensor:
    """The `cross_entropy` of a linear map of `input`. `linear_weight` is [classes, ..., features].

    >>> linear_cross_entropy(flow.ones(1, 3), flow.ones(4, 3), flow.tensor([2]))
    tensor(1.3863)
    """
    if options is not None:
        raise error(NotImplementedError, "chunking by `options` is not supported. Leave it out.")
    x, w = tensor_argument(input), tensor_argument(linear_weight)
    if x.ndim not in (1, 2) or w.ndim < 2 or x.shape[-1] != w.shape[-1] or (x.ndim == 1 and w.ndim > 2):
        raise error(RuntimeError, f"expected [N, F] and [C, ..., F], or [F] and [C, F], but got {x} and {w}.")
    if linear_bias is not None and tensor_argument(linear_bias).shape != w.shape[:-1]:
        raise error(RuntimeError, f"expected a bias of {list(w.shape[:-1])}, but got {list(linear_bias.shape)}.")
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, w.shape[:-1])
    if ignore_index is None:
        ignore_index = -100
    elif tensor_argument(target).shape == logits.shape:
        raise error(RuntimeError, "ignore_index needs a target of class indices, not of probabilities.")
    return cross_entropy(logits, target, weight, None, ignore_index, None, reduction, label_smoothing)
