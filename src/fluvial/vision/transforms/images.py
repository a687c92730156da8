"""What the transforms accept: a PIL image, or a tensor of [..., channels, height, width]."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import fluvial as flow
from fluvial import Tensor
from fluvial.vision.photos import is_pil_image

# The union of the two would make callers narrow every result, and need Pillow at import.
Picture = Any
Size = int | Sequence[int]
Fill = float | Sequence[float] | None


def dimensions(function: str, image: Picture) -> tuple[int, int, int]:
    """Channels, height and width."""
    if is_pil_image(image):
        return len(image.getbands()), image.height, image.width
    if not isinstance(image, Tensor):
        raise TypeError(
            f"{function}: expected a PIL image or a tensor, not {type(image).__name__}. Use ToTensor first."
        )
    if image.ndim < 2:
        raise TypeError(f"{function}: expected a tensor of [..., height, width], but got {list(image.shape)}.")
    return image.shape[-3] if image.ndim > 2 else 1, image.shape[-2], image.shape[-1]


def check_tensor(function: str, image: Picture) -> None:
    if not isinstance(image, Tensor):
        raise TypeError(f"{function}: expected a tensor, not {type(image).__name__}. Use ToTensor first.")


def whole_numbers(function: str, name: str, given: Size) -> list[int]:
    try:
        return [operator.index(each) for each in ([given] if isinstance(given, int | numbers.Number) else given)]
    except TypeError:
        raise TypeError(f"{function}: {name} must be an int or a sequence of ints, not {given!r}.") from None


def height_and_width(function: str, size: Size) -> tuple[int, int]:
    sides = whole_numbers(function, "size", size)
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"{function}: size must be one positive number, or (height, width), not {size}.")
    return sides[0], sides[-1]


def white(dtype: flow.dtype) -> int:
    return 1 if dtype.is_floating_point or dtype is flow.bool else flow.iinfo(dtype).max
