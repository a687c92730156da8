"""Non-maximum suppression. Each choice depends on those before it, so it reads the values and runs on the host."""

from __future__ import annotations

import numpy as np

from fluvial import Tensor
from fluvial.vision.ops.geometry import widened


def _survivors(boxes: np.ndarray, candidates: np.ndarray, threshold: float) -> list[int]:
    """`candidates` are indices of `boxes`, the best first."""
    left, top, right, bottom = boxes.T
    areas, kept = (right - left) * (bottom - top), []
    while len(candidates):
        best, rest = candidates[0], candidates[1:]
        kept.append(int(best))
        width = np.minimum(right[best], right[rest]) - np.maximum(left[best], left[rest])
        height = np.minimum(bottom[best], bottom[rest]) - np.maximum(top[best], top[rest])
        shared = np.maximum(width, 0) * np.maximum(height, 0)
        candidates = rest[~(shared / (areas[best] + areas[rest] - shared) > threshold)]  # NaN suppresses nothing
    return kept


def _suppress(function: str, boxes: Tensor, scores: Tensor, groups: Tensor | None, threshold: float) -> Tensor:
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise RuntimeError(f"{function}: expected boxes of shape [N, 4], but got {list(boxes.shape)}.")
    for name, values in ("scores", scores), ("idxs", groups):
        if values is not None and values.shape != boxes.shape[:1]:
            raise RuntimeError(f"{function}: {name} must have shape [{len(boxes)}], not {list(values.shape)}.")
    order = scores.detach().argsort(descending=True, stable=True)
    ranked = widened(boxes.detach())[order].numpy(force=True)
    labels = np.zeros(len(ranked)) if groups is None else groups[order].numpy(force=True)
    with np.errstate(all="ignore"):
        kept = [_survivors(ranked, np.flatnonzero(labels == label), threshold) for label in np.unique(labels)]
    return order[order.new_tensor(sorted(rank for group in kept for rank in group))]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that overlap no better, kept box by more than `iou_threshold`, the best first.

    >>> boxes = flow.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]])
    >>> nms(boxes, flow.tensor([0.7, 0.8, 0.9]), 0.5)
    tensor([2, 1])
    """
    return _suppress("nms", boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` in which a box suppresses only those of its own category in `idxs`.

    >>> batched_nms(flow.tensor([[0.0, 0, 1, 1]] * 3), flow.tensor([0.7, 0.8, 0.9]), flow.tensor([5, 6, 6]), 0.5)
    tensor([2, 0])
    """
    return _suppress("batched_nms", boxes, scores, idxs, iou_threshold)
