"""Transforms that draw a rectangle of the image. A batch gets one rectangle for all of its images."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import fluvial as flow
from fluvial import Tensor
from fluvial.vision.transforms import functional as F
from fluvial.vision.transforms.base import Transform, interval, probability, uniform, up_to
from fluvial.vision.transforms.functional import InterpolationMode
from fluvial.vision.transforms.images import Fill, Picture, Size, check_tensor, dimensions, height_and_width

_ATTEMPTS = 10


def _random_sides(area: int, scale: Sequence[float], ratio: Sequence[float]) -> Iterator[tuple[int, int]]:
    """Pairs of sides that cover a share `scale` of `area`, and whose first is `ratio` times the second."""
    for _ in range(_ATTEMPTS):
        covered, aspect = area * uniform(*scale), math.exp(uniform(*map(math.log, ratio)))
        yield round(math.sqrt(covered * aspect)), round(math.sqrt(covered / aspect))


def _checked_ratio(function: str, ratio: Sequence[float]) -> Sequence[float]:
    if interval(function, "ratio", ratio, 0)[0] == 0:
        raise ValueError(f"{function}: ratio must be positive, not {ratio}.")
    return ratio


class RandomCrop(Transform):
    """A rectangle of `size` from anywhere, after `padding`. `pad_if_needed` also pads an image that is too small.

    >>> RandomCrop(32, padding=4)(flow.ones(3, 32, 32)).shape
    fluvial.Size([3, 32, 32])
    """

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = height_and_width("RandomCrop", size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Picture, output_size: Size) -> tuple[int, int, int, int]:
        """Draw the top, left, height and width for `functional.crop`."""
        _, rows, columns = dimensions("RandomCrop", img)
        height, width = height_and_width("RandomCrop", output_size)
        if height > rows or width > columns:
            raise ValueError(f"RandomCrop: {(height, width)} does not fit in {(rows, columns)}. Set pad_if_needed.")
        return up_to(rows - height), up_to(columns - width), height, width

    def forward(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        _, rows, columns = dimensions("RandomCrop", img)
        lacking = max(self.size[1] - columns, 0), max(self.size[0] - rows, 0)
        if self.pad_if_needed and any(lacking):
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """A rectangle with a share `scale` of the area and a `ratio` of width to height, resized to `size`.

    >>> RandomResizedCrop(8)(flow.ones(3, 20, 30)).shape
    fluvial.Size([3, 8, 8])
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = height_and_width("RandomResizedCrop", size)
        self.scale = interval("RandomResizedCrop", "scale", scale, 0)
        self.ratio = _checked_ratio("RandomResizedCrop", ratio)
        self.interpolation, self.antialias = interpolation, antialias

    @staticmethod
    def get_params(img: Picture, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        """Draw the top, left, height and width. If no draw fits, take the largest middle part within `ratio`."""
        _, rows, columns = dimensions("RandomResizedCrop", img)
        for width, height in _random_sides(rows * columns, scale, ratio):
            if 0 < height <= rows and 0 < width <= columns:
                return up_to(rows - height), up_to(columns - width), height, width
        height, width = min(rows, max(round(columns / min(ratio)), 1)), min(columns, max(round(rows * max(ratio)), 1))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Picture) -> Picture:
        rectangle = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *rectangle, self.size, self.interpolation, self.antialias)


class RandomErasing(Transform):
    """With probability `p`, fill a rectangle of a tensor with `value`: a number, one for each channel, or "random".

    >>> RandomErasing(p=1, scale=(0.25, 0.25), ratio=(1, 1))(flow.ones(1, 8, 8)).sum()
    tensor(48.)
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: value must be numbers or 'random', not {value!r}.")
        self.p, self.scale = probability("RandomErasing", p), interval("RandomErasing", "scale", scale, 0, 1)
        self.ratio, self.inplace = _checked_ratio("RandomErasing", ratio), inplace
        self.value: Any = value

    @staticmethod
    def get_params(
        img: Tensor, scale: Sequence[float], ratio: Sequence[float], value: Sequence[float] | None = None
    ) -> tuple[int, int, int, int, Tensor]:
        """Draw the arguments of `functional.erase`, with normal noise if `value` is None."""
        channels, rows, columns = dimensions("RandomErasing", img)
        if value is not None and len(value) not in (1, channels):
            raise ValueError(f"RandomErasing: value={value} does not fit an image of {channels} channels.")
        for height, width in _random_sides(rows * columns, scale, ratio):
            if height < rows and width < columns:
                patch = flow.randn(channels, height, width) if value is None else img.new_tensor(value).view(-1, 1, 1)
                return up_to(rows - height), up_to(columns - width), height, width, patch
        return 0, 0, rows, columns, img

    def forward(self, img: Tensor) -> Tensor:
        check_tensor("RandomErasing", img)
        if uniform() >= self.p:
            return img
        value: Any = [self.value] if isinstance(self.value, numbers.Number) else self.value
        patch = self.get_params(img, self.scale, self.ratio, None if isinstance(value, str) else value)
        return F.erase(img, *patch, self.inplace)
