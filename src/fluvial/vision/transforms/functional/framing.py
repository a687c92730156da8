"""Transforms that move pixels, or replace them, and compute none."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from fluvial import Tensor, nn
from fluvial.core.optional import require
from fluvial.vision.transforms.images import (
    Fill,
    Picture,
    Size,
    check_tensor,
    dimensions,
    height_and_width,
    whole_numbers,
)

_PADDING_MODES = "constant", "edge", "reflect", "symmetric"


def hflip(img: Picture) -> Picture:
    """Swap left and right.

    >>> hflip(flow.tensor([[1, 2]]))
    tensor([[2, 1]])
    """
    dimensions("hflip", img)
    return img.flip(-1) if isinstance(img, Tensor) else img.transpose(require("PIL.Image").Transpose.FLIP_LEFT_RIGHT)


def vflip(img: Picture) -> Picture:
    """Swap top and bottom.

    >>> vflip(flow.tensor([[1], [2]])).tolist()
    [[2], [1]]
    """
    dimensions("vflip", img)
    return img.flip(-2) if isinstance(img, Tensor) else img.transpose(require("PIL.Image").Transpose.FLIP_TOP_BOTTOM)


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A rectangle of the image, with zeros where it reaches outside.

    >>> crop(flow.tensor([[1, 2], [3, 4]]), 1, 1, 1, 2)
    tensor([[4, 0]])
    """
    _, rows, columns = dimensions("crop", img)
    if height < 0 or width < 0:
        raise ValueError(f"crop: the height and width cannot be negative, but are {height} and {width}.")
    bottom, right = top + height, left + width
    if not isinstance(img, Tensor):
        return img.crop((left, top, right, bottom))
    inside = img[..., max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    if top >= 0 and left >= 0 and bottom <= rows and right <= columns:
        return inside
    above, before = min(max(-top, 0), height), min(max(-left, 0), width)
    return nn.functional.pad(
        inside, [before, width - inside.shape[-1] - before, above, height - inside.shape[-2] - above]
    )


def center_crop(img: Picture, output_size: Size) -> Picture:
    """The middle of the image, padded with zeros if that is too small.

    >>> center_crop(flow.tensor([[1, 2, 3, 4]]), (1, 2))
    tensor([[2, 3]])
    """
    _, rows, columns = dimensions("center_crop", img)
    height, width = height_and_width("center_crop", output_size)
    top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in (rows - height, columns - width))
    return crop(img, top, left, height, width)


def _colour(fill: Any, channels: int) -> list[float]:
    values: list[Any] = [fill or 0] if fill is None or isinstance(fill, numbers.Number) else list(fill)
    if not all(isinstance(value, numbers.Number) for value in values):
        raise TypeError(f"pad: fill must be a number or a sequence of numbers, not {fill!r}.")
    if len(values) not in (1, channels):
        raise ValueError(f"pad: fill={fill} does not fit an image of {channels} channels.")
    return values * (channels // len(values))


def _filled(img: Picture, left: int, top: int, right: int, bottom: int, colour: list[float]) -> Picture:
    if not isinstance(img, Tensor):
        canvas = img.crop((-left, -top, img.width + right, img.height + bottom))  # keeps the mode and the palette
        ink = colour if img.mode == "F" else [int(value) for value in colour]
        canvas.paste(ink[0] if len(ink) == 1 else tuple(ink), (0, 0, *canvas.size))
        canvas.paste(img, (left, top))
        return canvas
    margins = [left, right, top, bottom]
    if len(set(colour)) == 1:
        return nn.functional.pad(img, margins, value=colour[0])
    is_inside = nn.functional.pad(img.new_ones(img.shape[-2:]), margins).bool()
    return nn.functional.pad(img, margins).where(is_inside, img.new_tensor(colour).view(-1, 1, 1))


def _sources(length: int, before: int, after: int, mode: Any) -> np.ndarray:
    """Which row or column each padded one repeats."""
    return np.pad(np.arange(max(-before, 0), length - max(-after, 0)), (max(before, 0), max(after, 0)), mode)


def pad(img: Picture, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Add a border: one width for all sides, (left and right, top and bottom), or (left, top, right, bottom).

    `padding_mode` is "constant", "edge", "reflect" or "symmetric". A negative width crops.

    >>> pad(flow.tensor([[1, 2, 3]]), (2, 0), padding_mode="symmetric")
    tensor([[2, 1, 1, 2, 3, 3, 2]])
    """
    channels, height, width = dimensions("pad", img)
    widths = whole_numbers("pad", "padding", padding)
    if len(widths) not in (1, 2, 4):
        raise ValueError(f"pad: padding must have 1, 2 or 4 numbers, not {padding}.")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"pad: padding_mode must be one of {list(_PADDING_MODES)}, not {padding_mode!r}.")
    left, top, right, bottom = widths * (4 // len(widths))
    if min(width + min(left, 0) + min(right, 0), height + min(top, 0) + min(bottom, 0)) < 1:
        raise ValueError(f"pad: padding={padding} leaves nothing of an image of height {height} and width {width}.")
    colour = _colour(fill, channels)
    if padding_mode == "constant":
        return _filled(img, left, top, right, bottom, colour)
    if any(colour):
        raise ValueError(f"pad: fill={fill} has no meaning with padding_mode={padding_mode!r}. Leave it out.")
    rows, columns = _sources(height, top, bottom, padding_mode), _sources(width, left, right, padding_mode)
    if isinstance(img, Tensor):
        return img[..., rows.tolist(), :][..., columns.tolist()]
    canvas = img.crop((0, 0, len(columns), len(rows)))
    canvas.frombytes(require("PIL.Image").fromarray(np.asarray(img)[rows][:, columns]).tobytes())
    return canvas


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Tensor | float, inplace: bool = False) -> Tensor:
    """Put `v` in the `h` rows from `i` and the `w` columns from `j`.

    >>> erase(flow.ones(1, 1, 3), 0, 1, 1, 2, 0.0)
    tensor([[[1., 0., 0.]]])
    """
    check_tensor("erase", img)
    erased = img if inplace else img.clone()
    erased[..., i : i + h, j : j + w] = v
    return erased
