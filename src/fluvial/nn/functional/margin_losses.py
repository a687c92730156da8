"""Losses that are zero once the right answer leads by a margin."""

from __future__ import annotations

from collections.abc import Callable

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.nn.functional.distances import pairwise_distance
from fluvial.nn.functional.losses import checked_reduction, reduced
from fluvial.ops.arguments import check_floating, check_same_dtype
from fluvial.ops.arrays.arguments import with_a_dimension
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import checked, ensured, scattered
from fluvial.primitives.logic import choose

__all__ = [
    "cosine_embedding_loss", "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss",
    "multilabel_margin_loss", "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


def _check_same_ndim(*tensors: Tensor) -> None:
    if len({tensor_argument(tensor).ndim for tensor in tensors}) > 1:
        shapes = [list(tensor.shape) for tensor in tensors]
        raise error(RuntimeError, f"expected tensors with the same number of dimensions, but got {shapes}.")


@autocast_float32
@fused
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` where `target` is 1, and what it lacks of `margin` where `target` is -1.

    >>> hinge_embedding_loss(flow.tensor([0.25, 0.25]), flow.tensor([1, -1]), reduction="none")
    tensor([0.2500, 0.7500])
    """
    tensor_argument(target)
    lack = (ops.full_like(input, margin) - input).clamp_min(0)
    losses = choose(target != 1, lack, 0) + choose(target != -1, input, 0)
    return reduced(losses, checked_reduction(size_average, reduce, reduction))


@autocast_float32
@fused
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """What the lead of `input1` over `input2` lacks of `margin`. Where `target` is -1, `input2` should lead.

    >>> margin_ranking_loss(flow.ones(1), flow.zeros(1), flow.ones(1), margin=3)
    tensor(2.)
    """
    _check_same_ndim(input1, input2, target)
    losses = (-target * (input1 - input2) + margin * 1.0).clamp_min(0)
    return reduced(losses, checked_reduction(size_average, reduce, reduction))


@autocast_float32
@fused
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """One minus the cosine of two vectors where `target` is 1, and the cosine's excess over `margin` where it is -1.

    >>> cosine_embedding_loss(flow.tensor([3.0, 4.0]), flow.tensor([1.0, 0.0]), flow.tensor(1))
    tensor(0.4000)
    """
    a, b, signs = tensor_argument(input1), tensor_argument(input2), tensor_argument(target)
    if signs.ndim > 1 or not a.ndim == b.ndim == signs.ndim + 1:
        raise error(RuntimeError, f"expected [N, D], [N, D] and [N], with or without N, but got {a}, {b} and {signs}.")
    first, second = ((x * x).sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = choose(target == 1, 1 - cosine, 0) + choose(target == -1, (cosine - margin).clamp_min(0), 0)
    return reduced(losses, checked_reduction(size_average, reduce, reduction))


def _scores_of_classes(input: Tensor, target: Tensor) -> Tensor:
    check_floating(input)
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise error(RuntimeError, f"expected [N, C] or [C] with at least one class, but got {list(input.shape)}.")
    if tensor_argument(target).dtype is not dtypes.int64:
        raise error(RuntimeError, f"class indices must be int64, but got {target.dtype}. Use `long()`.")
    return with_a_dimension(input)


@autocast_float32
@fused
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """What the lead of the class `target` over each other lacks of `margin`, to the power `p`, divided by the classes.

    >>> multi_margin_loss(flow.tensor([[0.0, 2.0]]), flow.tensor([0]))
    tensor(1.5000)
    """
    reduction = checked_reduction(size_average, reduce, reduction)
    if p not in (1, 2):
        raise error(ValueError, f"p must be 1 or 2, but got {p}.")
    if weight is not None and tensor_argument(weight).ndim != 1:
        raise error(ValueError, f"`weight` must be a vector, but is {list(weight.shape)}.")
    scores = ops.atleast_2d(_scores_of_classes(input, target))
    examples, count = scores.shape
    if weight is not None and weight.shape != (count,):
        raise error(RuntimeError, f"expected a weight for each of {count} classes, but got {list(weight.shape)}.")
    if target.ndim > 1 or target.numel() != examples:
        raise error(RuntimeError, f"expected a class for each of {examples} examples, but got {list(target.shape)}.")
    classes = checked(target.reshape(examples, 1), count, fault=RuntimeError)
    is_target = indices_along(scores, 1) == classes
    lack = (scores - choose(is_target, scores, 0).sum(1, keepdim=True) + margin).relu()
    losses = choose(is_target, 0, lack if p == 1 else lack * lack).mean(1)
    if weight is not None:
        check_same_dtype(input, weight, "weight")
        losses = losses * weight[classes[:, 0]]
    return reduced(losses.reshape(target.shape), reduction)


@autocast_float32
@fused
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """What the lead of each right class over each wrong one lacks of 1, divided by the classes.

    A row of `target` lists the right classes, up to its first -1.

    >>> multilabel_margin_loss(flow.tensor([0.0, 2.0]), flow.tensor([0, -1]))
    tensor(1.5000)
    """
    reduction = checked_reduction(size_average, reduce, reduction)
    scores, listed = _scores_of_classes(input, target), with_a_dimension(target)
    if listed.shape != scores.shape:
        raise error(RuntimeError, f"`target` is {list(target.shape)}, but must be as `input` is, {list(input.shape)}.")
    count = scores.shape[-1]
    listed = ensured(listed, (listed >= -1) & (listed < count), RuntimeError, f"targets must be in [-1, {count}).")
    mentions = scattered(((listed < 0).cumsum(-1) == 0).long(), listed.clamp_min(0), -1, scores.shape)
    lack = (1 - scores.unsqueeze(-1) + scores.unsqueeze(-2)).relu()  # [..., right, wrong]
    pairs = mentions.unsqueeze(-1) * (mentions.unsqueeze(-2) == 0)
    return reduced(choose(pairs > 0, lack * pairs, 0).sum((-2, -1)) / count, reduction)


@autocast_float32
@fused
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the `pairwise_distance` of `p` and `eps`.

    >>> triplet_margin_loss(flow.zeros(1), flow.tensor([3.0]), flow.tensor([1.0]), eps=0)
    tensor(3.)
    """
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=checked_reduction(size_average, reduce, reduction),
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """How far `positive` is from being nearer to `anchor` than `negative` is, by `margin`.

    With `swap`, the distance of `negative` is that from the nearer of the other two.

    >>> triplet_margin_with_distance_loss(*flow.tensor([0.0, 3.0, 1.0]), distance_function=lambda a, b: abs(a - b))
    tensor(3.)
    """
    if not margin > 0:
        raise error(ValueError, f"margin must be positive, but got {margin}.")
    if distance_function is not None and not callable(distance_function):
        raise error(TypeError, f"`distance_function` must be a function, but got {distance_function!r}.")
    _check_same_ndim(anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = ops.minimum(far, distance(positive, negative))
    return reduced((margin + near - far).clamp_min(0), reduction)
