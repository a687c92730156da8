"""Transforms of colour."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import fluvial as flow
from fluvial.vision.transforms import functional as F
from fluvial.vision.transforms.base import Transform, interval, probability, uniform
from fluvial.vision.transforms.images import Picture, dimensions

_ADJUSTMENTS = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue

Range = Sequence[float] | None


class Grayscale(Transform):
    """The luma, in 1 channel or in 3 equal ones.

    >>> Grayscale()(flow.ones(3, 4, 5)).shape
    fluvial.Size([1, 4, 5])
    """

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, self.num_output_channels)


class RandomGrayscale(Transform):
    """With probability `p`, the luma in as many channels as the image has.

    >>> RandomGrayscale(1)(flow.tensor([0.0, 1.0, 0.0]).view(3, 1, 1)).flatten()
    tensor([0.5870, 0.5870, 0.5870])
    """

    def __init__(self, p: float = 0.1) -> None:
        super().__init__()
        self.p = probability("RandomGrayscale", p)

    def forward(self, img: Picture) -> Picture:
        channels, *_ = dimensions("RandomGrayscale", img)
        return F.rgb_to_grayscale(img, channels) if uniform() < self.p else img


def _factors(name: str, amount: Any) -> Range:
    """The range to draw from, or None if it would change nothing."""
    neutral, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    if isinstance(amount, numbers.Real):
        if amount < 0:
            raise ValueError(f"ColorJitter: {name} cannot be negative, but is {amount}.")
        amount = max(neutral - float(amount), low), neutral + float(amount)
    bounds = tuple(interval("ColorJitter", name, amount, low, high))
    return None if bounds == (neutral, neutral) else bounds


class ColorJitter(Transform):
    """Change four things by random factors, in a random order. Each is (min, max), or the most to stray from neutral.

    >>> ColorJitter(brightness=0.5, hue=0.1)
    ColorJitter(brightness=(0.5, 1.5), contrast=None, saturation=None, hue=(-0.1, 0.1))
    """

    def __init__(
        self,
        brightness: float | Sequence[float] = 0,
        contrast: float | Sequence[float] = 0,
        saturation: float | Sequence[float] = 0,
        hue: float | Sequence[float] = 0,
    ) -> None:
        super().__init__()
        self.brightness, self.contrast = _factors("brightness", brightness), _factors("contrast", contrast)
        self.saturation, self.hue = _factors("saturation", saturation), _factors("hue", hue)

    @staticmethod
    def get_params(brightness: Range, contrast: Range, saturation: Range, hue: Range) -> tuple[Any, ...]:
        """Draw the order of the four changes, then the factor of each."""
        ranges = brightness, contrast, saturation, hue
        return flow.randperm(4), *(None if bounds is None else uniform(*bounds) for bounds in ranges)

    def forward(self, img: Picture) -> Picture:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        for index in order.tolist():
            if factors[index] is not None:
                img = _ADJUSTMENTS[index](img, factors[index])
        return img
