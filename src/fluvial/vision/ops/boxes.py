"""Upright boxes, as (left, top, right, bottom) unless a format says otherwise."""

from __future__ import annotations

from collections.abc import Sequence

import fluvial as flow
from fluvial import Tensor
from fluvial.core.namespaces import publish
from fluvial.vision.ops.geometry import (
    area,
    check_boxes,
    check_format,
    check_list_of_boxes,
    corners,
    hull_area,
    intersection_and_union,
    widened,
)
from fluvial.vision.ops.suppression import batched_nms, nms

__all__ = [
    "batched_nms", "box_area", "box_convert", "box_iou", "clip_boxes_to_image", "generalized_box_iou",
    "masks_to_boxes", "nms", "remove_small_boxes",
]  # fmt: skip


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """The area of each box. Dtypes under 32 bits are widened first.

    >>> box_area(flow.tensor([[0, 0, 200, 100]], dtype=flow.uint8))
    tensor([20000], dtype=fluvial.int32)
    """
    check_boxes("box_area", boxes)
    check_format("box_area", fmt)
    boxes = widened(boxes)
    return area(boxes[..., 2:] - boxes[..., :2] if fmt == "xyxy" else boxes[..., 2:])


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Convert between "xyxy" (two corners), "xywh" (top left corner and size) and "cxcywh" (centre and size).

    >>> box_convert(flow.tensor([[10.0, 20.0, 4.0, 6.0]]), "cxcywh", "xyxy")
    tensor([[ 8., 17., 12., 23.]])
    """
    check_boxes("box_convert", boxes)
    check_format("box_convert", in_fmt)
    check_format("box_convert", out_fmt)
    if in_fmt == out_fmt:
        return boxes.clone()
    low, high = corners(boxes, in_fmt)
    if out_fmt == "xyxy":
        return flow.cat([low, high], -1)
    return flow.cat([low if out_fmt == "xywh" else low / 2 + high / 2, high - low], -1)


def _all_pairs(function: str, boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    check_boxes(function, boxes1, min_ndim=2)
    check_boxes(function, boxes2, min_ndim=2)
    return widened(boxes1).unsqueeze(-2), widened(boxes2).unsqueeze(-3)


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """Intersection over union of every pair: [..., N, 4] and [..., M, 4] give [..., N, M].

    >>> box_iou(flow.tensor([[0, 0, 2, 2]]), flow.tensor([[0, 0, 2, 1], [5, 5, 6, 6]]))
    tensor([[0.5000, 0.0000]])
    """
    check_format("box_iou", fmt)
    intersection, union = intersection_and_union(*_all_pairs("box_iou", boxes1, boxes2), fmt)
    return intersection / union


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou`, less the empty share of the smallest box around the pair (Rezatofighi et al., 2019).

    It keeps falling as boxes move apart:

    >>> generalized_box_iou(flow.tensor([[0, 0, 1, 1]]), flow.tensor([[1, 0, 2, 1], [3, 0, 4, 1]]))
    tensor([[ 0.0000, -0.5000]])
    """
    pairs = _all_pairs("generalized_box_iou", boxes1, boxes2)
    (intersection, union), hull = intersection_and_union(*pairs), hull_area(*pairs)
    return intersection / union - (hull - union) / hull


def clip_boxes_to_image(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """Move the corners inside an image of `size`, which is (height, width).

    >>> clip_boxes_to_image(flow.tensor([[-5, -5, 50, 50]]), (10, 20))
    tensor([[ 0,  0, 20, 10]])
    """
    check_boxes("clip_boxes_to_image", boxes)
    if len(size) != 2 or min(size) < 0:
        raise ValueError(f"clip_boxes_to_image: size must be (height, width), not {size}.")
    height, width = size
    return flow.stack([boxes[..., 0::2].clamp(0, width), boxes[..., 1::2].clamp(0, height)], -1).flatten(-2)


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The indices of the boxes whose sides are both `min_size` or longer.

    >>> remove_small_boxes(flow.tensor([[0, 0, 9, 1], [0, 0, 2, 2]]), 2)
    tensor([1])
    """
    check_list_of_boxes("remove_small_boxes", boxes)
    low, high = corners(widened(boxes))
    return (high - low >= min_size).all(-1).nonzero()[:, 0]


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The first and last column and row that each of [N, height, width] masks touches. An empty mask gives zeros.

    >>> masks_to_boxes(flow.tensor([[[0, 1, 1], [0, 1, 0], [0, 0, 0]]]))
    tensor([[1., 0., 2., 1.]])
    """
    if masks.numel() == 0:
        return masks.new_zeros((len(masks), 4), dtype=flow.float32)
    if masks.ndim != 3:
        raise ValueError(f"masks_to_boxes: expected masks of shape [N, height, width], but got {list(masks.shape)}.")
    columns, rows = masks.bool().any(1), masks.bool().any(2)
    firsts = [line.int().argmax(1) for line in (columns, rows)]
    lasts = [line.cumsum(1).argmax(1) for line in (columns, rows)]  # where the count reaches its total
    return flow.stack(firsts + lasts, 1).float()


publish(globals())
