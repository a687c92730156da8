"""The checks and formulas that the box ops share. A box is the last dimension of a tensor."""

from __future__ import annotations

import fluvial as flow
from fluvial import Tensor

_FORMATS = "xyxy", "xywh", "cxcywh"


def check_boxes(function: str, boxes: Tensor, min_ndim: int = 1) -> None:
    if not isinstance(boxes, Tensor):
        raise TypeError(f"{function}: boxes must be a tensor, not {type(boxes).__name__}. Use `flow.tensor(boxes)`.")
    if boxes.ndim < min_ndim or boxes.shape[-1] != 4:
        expected = "[..., 4]" if min_ndim == 1 else "[..., boxes, 4]"
        raise ValueError(f"{function}: expected boxes of shape {expected}, but got {list(boxes.shape)}.")


def check_list_of_boxes(function: str, boxes: Tensor) -> None:
    check_boxes(function, boxes)
    if boxes.ndim != 2:
        raise ValueError(f"{function}: expected boxes of shape [N, 4], but got {list(boxes.shape)}.")


def check_format(function: str, fmt: str) -> None:
    if fmt not in _FORMATS:
        raise ValueError(f"{function}: the box format must be one of {list(_FORMATS)}, not {fmt!r}.")


def widened(boxes: Tensor) -> Tensor:
    """In a dtype that holds the product of two sides."""
    if boxes.dtype.itemsize >= 4:
        return boxes
    return boxes.float() if boxes.is_floating_point() else boxes.int()


def corners(boxes: Tensor, fmt: str = "xyxy") -> tuple[Tensor, Tensor]:
    """The top left and bottom right points."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if fmt == "cxcywh":
        return first - 0.5 * second, first + 0.5 * second
    return first, (first + second if fmt == "xywh" else second)


def area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def intersection_and_union(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> tuple[Tensor, Tensor]:
    (low1, high1), (low2, high2) = corners(boxes1, fmt), corners(boxes2, fmt)
    intersection = area((flow.minimum(high1, high2) - flow.maximum(low1, low2)).clamp(min=0))
    return intersection, area(high1 - low1) + area(high2 - low2) - intersection


def hull_area(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The area of the smallest box around both."""
    (low1, high1), (low2, high2) = corners(boxes1), corners(boxes2)
    return area((flow.maximum(high1, high2) - flow.minimum(low1, low2)).clamp(min=0))
