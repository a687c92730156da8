"""Reading and scoring a model's predictions."""

from __future__ import annotations

import math

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor
from fluvial.extras.ops.indexing import as_long
from fluvial.extras.ops.losses import as_column
from fluvial.ops.arguments import check_floating, check_real, flag, integer, real_number, widened
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import ensured
from fluvial.vision.ops import suppression

__all__ = ["ctc_greedy_decoder", "in_top_k", "nms", "roc_auc_score"]


@fused
def in_top_k(targets: Tensor, predictions: Tensor, k: int) -> Tensor:
    """Whether fewer than `k` scores in each row beat the target's. False for no such class, or a score not finite.

    >>> in_top_k(flow.tensor([1, 2]), flow.tensor([[0.5, 0.5, 0.1]] * 2), 1)
    tensor([ True, False])
    """
    is_target = as_column(targets, predictions) == indices_along(predictions, -1)
    own = ops.where(is_target, predictions, 0).sum(-1, keepdim=True)
    return ((predictions > own).sum(-1) < integer(k, "k")) & is_target.any(-1) & predictions.isfinite().all(-1)


def ctc_greedy_decoder(log_probs: Tensor, input_lengths: Tensor, merge_repeated: bool = True) -> tuple[Tensor, Tensor]:
    """The likeliest class at each time of [time, batch, class], without the blanks, which are the last class.

    Returns those as [batch, time], padded with zeros, and each path's negated log-probability as [batch, 1].

    >>> ctc_greedy_decoder(flow.eye(3)[[1, 1, 2, 1], None].log(), flow.tensor([4]))[0]
    tensor([[1, 1, 0, 0]])
    """
    check_floating(log_probs)
    lengths = as_long(input_lengths, "input_lengths")
    if log_probs.ndim != 3 or lengths.shape != log_probs.shape[1:2]:
        raise error(
            RuntimeError,
            f"expected [time, batch, class] and [batch], but got {list(log_probs.shape)} and {list(lengths.shape)}.",
        )
    fits = (lengths >= 0) & (lengths <= len(log_probs))
    lengths = ensured(lengths, fits, RuntimeError, "a length is negative, or more than there are times.")
    best, path = log_probs.detach().transpose(0, 1).max(-1)
    times = indices_along(path, 1)
    is_read = times < lengths[:, None]
    is_kept = is_read & (path != log_probs.shape[2] - 1)
    if flag(merge_repeated, "merge_repeated"):
        is_kept = is_kept & ((times == 0) | (path != path.roll(1, 1)))
    decoded = ops.zeros_like(path).scatter_add(1, (is_kept.cumsum(1) - 1).clamp(min=0), path * is_kept)
    return decoded.contiguous(), -ops.where(is_read, best, 0).sum(1, keepdim=True)


def roc_auc_score(label: Tensor, pred: Tensor) -> Tensor:
    """The chance that a sample whose label is not 0 outscores one whose label is, where a tie counts half.

    It is NaN if either kind is missing, or if a score is NaN.

    >>> roc_auc_score(flow.tensor([0, 0, 1, 1]), flow.tensor([0.1, 0.4, 0.35, 0.8]))
    tensor([0.7500])
    """
    check_floating(pred)
    check_real(label)
    if label.numel() != pred.numel():
        raise error(RuntimeError, f"there are {label.numel()} labels, but {pred.numel()} scores.")
    is_negative, scores = label.flatten() == 0, widened(pred.detach()).flatten()
    negatives, count = ops.where(is_negative, scores, math.inf).sort().values, is_negative.sum()
    below, up_to = (ops.searchsorted(negatives, scores, right=right).minimum(count) for right in (False, True))
    share = ((below + up_to) * ~is_negative).sum().double() / (2 * count * (len(scores) - count))
    return ops.where(scores.isnan().any(), math.nan, share).to(scores.dtype).view(1)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that overlap no better, kept box by more than `iou_threshold`, the best first.

    >>> nms(flow.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10]]), flow.tensor([0.7, 0.8]), 0.5)
    tensor([1])
    """
    check_real(scores)
    check_real(boxes)
    return suppression.nms(boxes, scores, real_number(iou_threshold, "iou_threshold"))
