"""Upright boxes, as (left, top, right, bottom) unless a format says otherwise."""

from __future__ import annotations

import fluvial as flow
from fluvial import Tensor
from fluvial.vision.ops.geometry import (
    area,
    check_boxes,
    check_format,
    corners,
    hull_area,
    intersection_and_union,
    widened,
)

__all__ = ["box_area", "box_convert", "box_iou", "generalized_box_iou"]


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
