"""Layers that move values between an image's pixels and its channels."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.functional.rearranging import pixel_shuffle_by_sides
from fluvial.nn.modules.module import Module

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Module):
    """Spreads each pixel's channels over a square of `upscale_factor` pixels a side.

    As in OneFlow, it takes a rectangle's `h_upscale_factor` and `w_upscale_factor` instead.

    >>> PixelShuffle(2)(flow.ones(1, 8, 3, 3)).shape
    fluvial.Size([1, 2, 6, 6])
    """

    def __init__(
        self,
        upscale_factor: int | None = None,
        h_upscale_factor: int | None = None,
        w_upscale_factor: int | None = None,
    ) -> None:
        super().__init__()
        factors = upscale_factor, h_upscale_factor, w_upscale_factor
        if [factor is None for factor in factors] not in ([False, True, True], [True, False, False]):
            raise TypeError(f"PixelShuffle: pass `upscale_factor`, or else both other factors, but got {factors}.")
        self.upscale_factor, self.h_upscale_factor, self.w_upscale_factor = factors

    def forward(self, input: Tensor) -> Tensor:
        if self.upscale_factor is None:
            return pixel_shuffle_by_sides(input, self.h_upscale_factor or 0, self.w_upscale_factor or 0)
        return F.pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in vars(self).items() if "upscale" in name and value)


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
