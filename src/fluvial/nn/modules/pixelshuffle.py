"""Layers that move values between an image's pixels and its channels."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.modules.module import Module

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Module):
    """Spreads each pixel's channels over a square of `upscale_factor` pixels a side.

    >>> PixelShuffle(2)(flow.ones(1, 8, 3, 3)).shape
    fluvial.Size([1, 2, 6, 6])
    """

    _repr_attributes = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """The inverse of `PixelShuffle`.

    >>> PixelUnshuffle(2)(flow.ones(1, 2, 6, 6)).shape
    fluvial.Size([1, 8, 3, 3])
    """

    _repr_attributes = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)
