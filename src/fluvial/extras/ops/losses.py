"""Cross entropies, which take the labels first, have the classes last and do not reduce; and margins for faces."""

from __future__ import annotations

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.generator import Generator
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.extras.ops.indexing import as_long
from fluvial.ir import dtypes
from fluvial.nn import functional as F
from fluvial.ops.arguments import check_floating, check_reals, integer, widened
from fluvial.ops.arrays.reductions import peak_of
from fluvial.ops.creation import shaped_like
from fluvial.ops.limits import iinfo
from fluvial.ops.random import draw
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import checked, ensured

__all__ = [
    "combined_margin_loss", "distributed_partial_fc_sample", "sigmoid_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits", "sparse_cross_entropy", "sparse_softmax_cross_entropy",
]  # fmt: skip

_LEAST_PROBABILITY = 1e-20


def as_column(labels: Tensor, scores: Tensor) -> Tensor:
    """One label for each row of `scores`, with a last dimension of size 1."""
    check_floating(scores)
    labels, rows = as_long(labels, "labels"), scores.shape[:-1]
    if not scores.ndim or labels.shape not in (rows, (*rows, 1)):
        raise error(
            RuntimeError, f"scores of {list(scores.shape)} need labels of {list(rows)}, not {list(labels.shape)}."
        )
    return labels.reshape(*rows, 1)


def _is_labelled(labels: Tensor, scores: Tensor) -> Tensor:
    """A mask, unlike a gather, works on classes that are split over ranks."""
    column = as_column(labels, scores)
    return indices_along(scores, -1) == checked(column, scores.shape[-1])


def _check_same_shape(labels: Tensor, logits: Tensor) -> None:
    check_floating(labels, logits)
    if labels.shape != logits.shape:
        raise error(RuntimeError, f"`labels` is {list(labels.shape)}, but `logits` is {list(logits.shape)}.")


@autocast_float32
@fused
def sparse_cross_entropy(labels: Tensor, prediction: Tensor) -> Tensor:
    """The negated logarithm of each label's probability in `prediction`, which counts as at least 1e-20.

    >>> sparse_cross_entropy(flow.tensor([1]), flow.tensor([[0.25, 0.75]]))
    tensor([0.2877])
    """
    chances = ops.where(_is_labelled(labels, prediction), widened(prediction), 0).sum(-1)
    return -chances.clamp(min=_LEAST_PROBABILITY).log().to(prediction.dtype)


@autocast_float32
@fused
def sparse_softmax_cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """The cross entropy between the softmax of `logits` and the classes in `labels`. The classes may be split.

    >>> sparse_softmax_cross_entropy(flow.tensor([2]), flow.tensor([[1.0, 2.0, 3.0]]))
    tensor([0.4076])
    """
    is_labelled, x = _is_labelled(labels, logits), widened(logits)
    shifted = x - peak_of(x, -1)
    return (shifted.exp().sum(-1).log() - ops.where(is_labelled, shifted, 0).sum(-1)).to(logits.dtype)


@autocast_float32
@fused
def softmax_cross_entropy_with_logits(labels: Tensor, logits: Tensor) -> Tensor:
    """The cross entropy between the softmax of `logits` and the probabilities in `labels`, which get no gradient.

    >>> softmax_cross_entropy_with_logits(flow.tensor([0.5, 0.5, 0.0]), flow.tensor([1.0, 2.0, 3.0]))
    tensor(1.9076)
    """
    _check_same_shape(labels, logits)
    surprise = ops.where(labels == 0, 0, -widened(logits).log_softmax(-1))  # a class may be masked with -inf
    return (labels.detach() * surprise).sum(-1).to(logits.dtype)


def sigmoid_cross_entropy_with_logits(labels: Tensor, logits: Tensor) -> Tensor:
    """The cross entropy between the sigmoid of each logit and its label.

    >>> sigmoid_cross_entropy_with_logits(flow.tensor(1.0), flow.tensor(2.0))
    tensor(0.1269)
    """
    _check_same_shape(labels, logits)
    return F.binary_cross_entropy_with_logits(logits, labels, reduction="none")


@fused
def combined_margin_loss(x: Tensor, label: Tensor, m1: float = 1, m2: float = 0, m3: float = 0) -> Tensor:
    """Logits, not a loss: of the cosines in `x`, each label's becomes `cos(m1 * angle + m2) - m3`.

    >>> combined_margin_loss(flow.tensor([[0.2, 0.5]]), flow.tensor([1]), m2=0.5, m3=0.1)
    tensor([[ 0.2000, -0.0764]])
    """
    check_reals(m1=m1, m2=m2, m3=m3)
    is_labelled = _is_labelled(label, x)
    cosine = ops.where(is_labelled, widened(x), 0).sum(-1, keepdim=True)
    if (m1, m2) != (1, 0):
        # At 1 and -1, or past them by rounding, the angle has no finite slope.
        is_inside = cosine.abs() < 1
        angle = ops.where(is_inside, ops.where(is_inside, cosine, 0).acos(), cosine.detach().clamp(-1, 1).acos())
        cosine = (m1 * angle + m2).cos()
    return ops.where(is_labelled, (cosine - m3).to(x.dtype), x)


def distributed_partial_fc_sample(
    weight: Tensor, label: Tensor, num_sample: int, *, generator: Generator | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Pick `num_sample` classes: those in `label`, in order, and then random others. Any layout picks the same.

    Returns each label's place among them, the classes, and their rows of `weight`.

    >>> places, classes, rows = distributed_partial_fc_sample(flow.eye(5), flow.tensor([3, 1]), 3)
    >>> places, classes[:2], rows.shape
    (tensor([1, 0]), tensor([1, 3]), fluvial.Size([3, 5]))
    """
    if not tensor_argument(weight).ndim or not 0 <= integer(num_sample, "num_sample") <= len(weight):
        raise error(RuntimeError, f"cannot pick {num_sample} rows of a weight of {list(weight.shape)}.")
    labels, like = checked(as_long(label, "label"), len(weight)).flatten(), shaped_like(label, [len(weight)])
    if len(weight) - 1 > iinfo(label.dtype).max:
        raise error(RuntimeError, f"{label.dtype} cannot number {len(weight)} classes. Convert `label` with `long()`.")
    priority = draw(like, generator, dtypes.float64).scatter(0, labels, (len(weight) - labels).double())
    classes = priority.topk(num_sample).indices
    places = classes.new_full([len(weight)], -1).scatter(0, classes, indices_along(classes, 0))[labels]
    places = ensured(places, places >= 0, RuntimeError, "`label` has more classes than `num_sample`. Raise that.")
    return places.view(label.shape).to(label.dtype), classes.to(label.dtype), weight.index_select(0, classes)
