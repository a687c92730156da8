"""Pooling layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.functional.pooling import OutputSize
from fluvial.nn.functional.windows import Ints
from fluvial.nn.modules.module import Module
from fluvial.nn.modules.utils import as_tuple

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "FractionalMaxPool2d", "FractionalMaxPool3d",
    "LPPool1d", "LPPool2d", "LPPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d",
    "MaxUnpool3d",
]  # fmt: skip


class _MaxPoolNd(Module):
    _repr_attributes = "kernel_size", "stride", "padding", "dilation", "ceil_mode"
    _pool: Callable[..., Any]

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.return_indices, self.ceil_mode = padding, dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return self._pool(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxPool1d(_MaxPoolNd):
    """The largest value in each window along the last dimension.

    >>> MaxPool1d(2)(flow.tensor([[1.0, 2.0, 4.0, 3.0]]))
    tensor([[2., 4.]])
    """

    _pool = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPoolNd):
    """The largest value in each window over the last two dimensions.

    >>> MaxPool2d(2)(flow.arange(4.0).view(1, 2, 2))
    tensor([[[3.]]])
    """

    _pool = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPoolNd):
    """The largest value in each window over the last three dimensions.

    >>> MaxPool3d(2)(flow.arange(8.0).view(1, 2, 2, 2))
    tensor([[[[7.]]]])
    """

    _pool = staticmethod(F.max_pool3d)


class _AvgPoolNd(Module):
    _repr_attributes = "kernel_size", "stride", "padding"
    _pool: Callable[..., Tensor]

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return self._pool(input, *window, self.ceil_mode, self.count_include_pad, self.divisor_override)


class AvgPool1d(_AvgPoolNd):
    """The mean of each window along the last dimension.

    >>> AvgPool1d(2)(flow.tensor([[1.0, 3.0, 4.0, 6.0]]))
    tensor([[2., 5.]])
    """

    _pool = staticmethod(F.avg_pool1d)

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        steps = None if stride is None else as_tuple(stride, 1)
        super().__init__(as_tuple(kernel_size, 1), steps, as_tuple(padding, 1), ceil_mode, count_include_pad)


class AvgPool2d(_AvgPoolNd):
    """The mean of each window over the last two dimensions.

    >>> AvgPool2d(2)(flow.arange(4.0).view(1, 2, 2))
    tensor([[[1.5000]]])
    """

    _pool = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPoolNd):
    """The mean of each window over the last three dimensions.

    >>> AvgPool3d(2)(flow.arange(8.0).view(1, 2, 2, 2))
    tensor([[[[3.5000]]]])
    """

    _pool = staticmethod(F.avg_pool3d)


class _LPPoolNd(Module):
    _repr_attributes = "norm_type", "kernel_size", "stride", "ceil_mode"
    _pool: Callable[..., Tensor]

    def __init__(
        self, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPoolNd):
    """A root of the sum of powers in each window over the last dimension.

    >>> LPPool1d(2, 4)(flow.ones(1, 4)).item()
    2.0
    """

    _pool = staticmethod(F.lp_pool1d)


class LPPool2d(_LPPoolNd):
    """A root of the sum of powers in each window over the last two dimensions.

    >>> LPPool2d(2, 4)(flow.ones(1, 4, 4)).item()
    4.0
    """

    _pool = staticmethod(F.lp_pool2d)


class LPPool3d(_LPPoolNd):
    """A root of the sum of powers in each window over the last three dimensions.

    >>> LPPool3d(2, 4)(flow.ones(1, 4, 4, 4)).item()
    8.0
    """

    _pool = staticmethod(F.lp_pool3d)


class _AdaptiveAvgPoolNd(Module):
    _repr_attributes = ("output_size",)
    _pool: Callable[..., Tensor]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._pool(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Averages the last dimension to `output_size`, from any size. None keeps a size.

    >>> AdaptiveAvgPool1d(2)(flow.ones(3, 5)).shape
    fluvial.Size([3, 2])
    """

    _pool = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Averages the last two dimensions to `output_size`, from any size. None keeps a size.

    >>> AdaptiveAvgPool2d(2)(flow.ones(3, 5, 5)).shape
    fluvial.Size([3, 2, 2])
    """

    _pool = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Averages the last three dimensions to `output_size`, from any size. None keeps a size.

    >>> AdaptiveAvgPool3d(2)(flow.ones(3, 5, 5, 5)).shape
    fluvial.Size([3, 2, 2, 2])
    """

    _pool = staticmethod(F.adaptive_avg_pool3d)


class _AdaptiveMaxPoolNd(Module):
    _repr_attributes = ("output_size",)
    _pool: Callable[..., Any]

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._pool(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The largest values of as many windows as `output_size`, which cover the last dimension.

    >>> AdaptiveMaxPool1d(2)(flow.ones(3, 5)).shape
    fluvial.Size([3, 2])
    """

    _pool = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """The largest values of as many windows as `output_size`, which cover the last two dimensions.

    >>> AdaptiveMaxPool2d(2)(flow.ones(3, 5, 5)).shape
    fluvial.Size([3, 2, 2])
    """

    _pool = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """The largest values of as many windows as `output_size`, which cover the last three dimensions.

    >>> AdaptiveMaxPool3d(2)(flow.ones(3, 5, 5, 5)).shape
    fluvial.Size([3, 2, 2, 2])
    """

    _pool = staticmethod(F.adaptive_max_pool3d)


class _FractionalMaxPoolNd(Module):
    _rank: int
    _pool: Callable[..., Any]
    _random_samples: Tensor | None

    def __init__(
        self,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.return_indices = as_tuple(kernel_size, self._rank), return_indices
        self.output_size = None if output_size is None else as_tuple(output_size, self._rank)
        self.output_ratio = None if output_ratio is None else as_tuple(output_ratio, self._rank)
        self.register_buffer("_random_samples", _random_samples)
        if (output_size is None) == (output_ratio is None) or not all(0 < x < 1 for x in self.output_ratio or ()):
            raise ValueError(
                f"{self._get_name()}: expected either `output_size`, or an `output_ratio` between 0 and 1, but got"
                f" {output_size} and {output_ratio}."
            )

    def forward(self, input: Tensor) -> Any:
        return self._pool(
            input, self.kernel_size, self.output_size, self.output_ratio, self.return_indices, self._random_samples
        )


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """The largest value in windows at random strides over the last two dimensions.

    >>> FractionalMaxPool2d(2, output_ratio=0.8)(flow.ones(3, 5, 5)).shape
    fluvial.Size([3, 4, 4])
    """

    _rank, _pool = 2, staticmethod(F.fractional_max_pool2d)


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """The largest value in windows at random strides over the last three dimensions.

    >>> FractionalMaxPool3d(2, output_ratio=0.8)(flow.ones(3, 5, 5, 5)).shape
    fluvial.Size([3, 4, 4, 4])
    """

    _rank, _pool = 3, staticmethod(F.fractional_max_pool3d)


class _MaxUnpoolNd(Module):
    _repr_attributes = "kernel_size", "stride", "padding"
    _rank: int
    _unpool: Callable[..., Tensor]

    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        super().__init__()
        settings = kernel_size, kernel_size if stride is None else stride, padding
        self.kernel_size, self.stride, self.padding = (as_tuple(setting, self._rank) for setting in settings)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return self._unpool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the results of `MaxPool1d` back where they came from, among zeros.

    >>> MaxUnpool1d(2)(*MaxPool1d(2, return_indices=True)(flow.ones(3, 4))).shape
    fluvial.Size([3, 4])
    """

    _rank, _unpool = 1, staticmethod(F.max_unpool1d)


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the results of `MaxPool2d` back where they came from, among zeros.

    >>> MaxUnpool2d(2)(*MaxPool2d(2, return_indices=True)(flow.ones(3, 4, 4))).shape
    fluvial.Size([3, 4, 4])
    """

    _rank, _unpool = 2, staticmethod(F.max_unpool2d)


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the results of `MaxPool3d` back where they came from, among zeros.

    >>> MaxUnpool3d(2)(*MaxPool3d(2, return_indices=True)(flow.ones(3, 4, 4, 4))).shape
    fluvial.Size([3, 4, 4, 4])
    """

    _rank, _unpool = 3, staticmethod(F.max_unpool3d)
