"""Layers that turn an image's windows into columns, and back."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.functional.windows import Ints
from fluvial.nn.modules.module import Module

__all__ = ["Fold", "Unfold"]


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
