"""Layers that resize images, or move values between their pixels and channels."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.functional.resizing import Factors
from fluvial.nn.functional.windows import Ints
from fluvial.nn.modules.module import Module

__all__ = [
    "ChannelShuffle", "Fold", "PixelShuffle", "PixelUnshuffle", "Unflatten", "Unfold", "Upsample",
    "UpsamplingBilinear2d", "UpsamplingNearest2d",
]  # fmt: skip


class Upsample(Module):
    """`interpolate`, as a layer.

    >>> Upsample(scale_factor=2)(flow.tensor([[[1.0, 2.0]]]))
    tensor([[[1., 1., 2., 2.]]])
    """

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.name, self.size, self.mode = type(self).__name__, size, mode
        self.scale_factor: Factors | None = None
        if scale_factor is not None:
            is_several = isinstance(scale_factor, Sequence)
            self.scale_factor = tuple(map(float, scale_factor)) if is_several else float(scale_factor)  # type: ignore[arg-type]
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        target = f"size={self.size}" if self.scale_factor is None else f"scale_factor={self.scale_factor}"
        return f"{target}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` with `mode="nearest"`.

    >>> UpsamplingNearest2d((1, 2))(flow.ones(1, 1, 1, 1))
    tensor([[[[1., 1.]]]])
    """

    def __init__(self, size: Ints | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` with `mode="bilinear"` and `align_corners=True`.

    >>> UpsamplingBilinear2d((1, 3))(flow.tensor([[[[0.0, 2.0]]]]))
    tensor([[[[0., 1., 2.]]]])
    """

    def __init__(self, size: Ints | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class Unfold(Module):
    """Makes a column of each window of an image.

    >>> Unfold(2)(flow.ones(1, 3, 4, 4)).shape
    fluvial.Size([1, 12, 9])
    """

    _repr_attributes = "kernel_size", "dilation", "padding", "stride"

    def __init__(self, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """The transpose of `Unfold`: adds each column to its window of an image of `output_size`.

    >>> Fold(4, 2)(flow.ones(1, 12, 9)).shape
    fluvial.Size([1, 3, 4, 4])
    """

    _repr_attributes = "output_size", "kernel_size", "dilation", "padding", "stride"

    def __init__(
        self, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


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


class ChannelShuffle(Module):
    """Interleaves the channels of `groups` equal groups.

    >>> ChannelShuffle(2)(flow.arange(4).view(1, 4, 1)).flatten()
    tensor([0, 2, 1, 3])
    """

    _repr_attributes = ("groups",)

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)


class Unflatten(Module):
    """Splits a dimension into several.

    >>> Unflatten(1, (2, -1))(flow.ones(3, 8)).shape
    fluvial.Size([3, 2, 4])
    """

    _repr_attributes = "dim", "unflattened_size"

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        are_sizes = isinstance(unflattened_size, tuple | list) and all(isinstance(x, int) for x in unflattened_size)
        if not isinstance(dim, int) or not are_sizes:
            raise TypeError(
                f"Unflatten: expected an int and a tuple of ints, but got {dim!r} and {unflattened_size!r}."
            )
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
