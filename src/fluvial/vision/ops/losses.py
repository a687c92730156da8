"""Losses between boxes."""

from __future__ import annotations

from fluvial import Tensor
from fluvial.vision.ops.geometry import check_boxes, hull_area, intersection_and_union, widened


def generalized_box_iou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """One minus the generalized IoU of each box with its counterpart. The mean of no boxes is 0.

    >>> generalized_box_iou_loss(flow.tensor([[0, 0, 1, 1]]), flow.tensor([[3, 0, 4, 1]]))
    tensor([1.5000])
    """
    check_boxes("generalized_box_iou_loss", boxes1)
    check_boxes("generalized_box_iou_loss", boxes2)
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"generalized_box_iou_loss: reduction must be 'none', 'mean' or 'sum', not {reduction!r}.")
    pairs = widened(boxes1), widened(boxes2)
    (intersection, union), hull = intersection_and_union(*pairs), hull_area(*pairs)
    loss = 1 - intersection / (union + eps) + (hull - union) / (hull + eps)
    if reduction == "none":
        return loss
    return loss.mean() if reduction == "mean" and loss.numel() else loss.sum()
