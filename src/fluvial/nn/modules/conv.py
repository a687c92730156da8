"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn.functional.convolution import same_padding
from fluvial.nn.functional.windows import Ints, as_batch, covered_size, window_of
from fluvial.nn.modules.lazy import _LazyLayer, lazy_forms
from fluvial.nn.modules.linear import Where, add_parameters, reset_by_fan_in
from fluvial.nn.modules.module import Module
from fluvial.nn.modules.utils import as_tuple
from fluvial.nn.parameter import OptionalParameter, Parameter

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "LazyConv1d", "LazyConv2d",
    "LazyConv3d", "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d",
]  # fmt: skip

_PADDING_MODES = "zeros", "reflect", "replicate", "circular"


class _ConvNd(Module):
    """The base of all convolution layers. Its settings are tuples, with an entry for each dimension."""

    _convolve: Callable[..., Tensor]
    weight: Parameter
    bias: OptionalParameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...] | str,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name, modes = self._get_name(), _PADDING_MODES[: 1 if transposed else None]
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not divide into {groups} groups.")
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or set(stride) != {1}):
            raise ValueError(f"{name}: padding must be numbers, 'valid', or 'same' with stride 1, not {padding!r}.")
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {list(modes)}, but got {padding_mode!r}.")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        self.transposed, self.output_padding, self.padding_mode = transposed, output_padding, padding_mode
        if padding == "same":
            borders = same_padding(kernel_size, dilation)
        else:
            borders = [(count, count) for count in as_tuple(0 if padding == "valid" else padding, len(kernel_size))]
        self._reversed_padding_repeated_twice = [count for pair in borders[::-1] for count in pair]
        whole, grouped = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        filters = whole, grouped // groups, *kernel_size
        add_parameters(self, device, dtype, weight=filters, bias=(out_channels,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly, within one over the root of the fan-in."""
        reset_by_fan_in(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        usual = {
            "kernel_size": None, "stride": None, "padding": zeros, "dilation": ones, "output_padding": zeros,
            "groups": 1, "bias": True, "padding_mode": "zeros",
        }  # fmt: skip
        settings = {name: getattr(self, name) for name in usual} | {"bias": self.bias is not None}
        shown = [f"{name}={value}" for name, value in settings.items() if value != usual[name]]
        return ", ".join([f"{self.in_channels}, {self.out_channels}", *shown])


class _ConvForwardNd(_ConvNd):
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        size, steps, gaps, extra = (as_tuple(setting, self._rank) for setting in (kernel_size, stride, dilation, 0))
        border = padding if isinstance(padding, str) else as_tuple(padding, self._rank)
        super().__init__(
            in_channels, out_channels, size, steps, border, gaps, False, extra, groups, bias, padding_mode,
            device, dtype,
        )  # fmt: skip

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            return self._convolve(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        padded = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
        return self._convolve(padded, weight, bias, self.stride, 0, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    _rank: int
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        settings = kernel_size, stride, padding, dilation, output_padding
        size, steps, border, gaps, extra = (as_tuple(setting, self._rank) for setting in settings)
        super().__init__(
            in_channels, out_channels, size, steps, border, gaps, True, extra, groups, bias, padding_mode, device, dtype
        )

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Ints,
        padding: Ints,
        kernel_size: Ints,
        num_spatial_dims: int,
        dilation: Ints | None = None,
    ) -> Sequence[int]:
        """What makes the result `output_size`. Subclasses with their own `forward` call it, as they do PyTorch's."""
        if output_size is None:
            return self.output_padding
        rank = num_spatial_dims
        window = window_of(rank, kernel_size, stride, padding, dilation or 1)
        least, sizes = covered_size(as_batch(input, rank).shape[2:], window), checked_sizes([output_size])
        extra = [size - own for size, own in zip(sizes[-rank:], least)]
        if len(sizes) not in (rank, input.ndim) or not all(0 <= a < b for a, b in zip(extra, window.stride)):
            most = [own + step - 1 for own, step in zip(least, window.stride)]
            raise ValueError(
                f"{self._get_name()}: output_size must be from {list(least)} to {most}, not {list(sizes)}."
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, self._rank, self.dilation
        )
        return self._convolve(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_ConvForwardNd):
    """Slides learned filters along [batch, channels, length].

    >>> Conv1d(2, 4, 3)(flow.ones(1, 2, 8)).shape
    fluvial.Size([1, 4, 6])
    """

    _rank, _convolve = 1, staticmethod(F.conv1d)


class Conv2d(_ConvForwardNd):
    """Slides learned filters over [batch, channels, height, width].

    >>> Conv2d(2, 4, 3, padding="same")(flow.ones(1, 2, 8, 8)).shape
    fluvial.Size([1, 4, 8, 8])
    """

    _rank, _convolve = 2, staticmethod(F.conv2d)


class Conv3d(_ConvForwardNd):
    """Slides learned filters through [batch, channels, depth, height, width].

    >>> Conv3d(2, 4, 2, stride=2)(flow.ones(1, 2, 4, 4, 4)).shape
    fluvial.Size([1, 4, 2, 2, 2])
    """

    _rank, _convolve = 3, staticmethod(F.conv3d)


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`, which a stride makes larger. A call's `output_size` replaces `output_padding`.

    >>> ConvTranspose1d(2, 4, 3, stride=2)(flow.ones(1, 2, 4), output_size=[10]).shape
    fluvial.Size([1, 4, 10])
    """

    _rank, _convolve = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, which a stride makes larger. A call's `output_size` replaces `output_padding`.

    >>> ConvTranspose2d(2, 4, 3, stride=2)(flow.ones(1, 2, 4, 4), output_size=[10, 10]).shape
    fluvial.Size([1, 4, 10, 10])
    """

    _rank, _convolve = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`, which a stride makes larger. A call's `output_size` replaces `output_padding`.

    >>> ConvTranspose3d(2, 4, 3, stride=2)(flow.ones(1, 2, 4, 4, 4), output_size=[10, 10, 10]).shape
    fluvial.Size([1, 4, 10, 10, 10])
    """

    _rank, _convolve = 3, staticmethod(F.conv_transpose3d)


class _LazyConv(_LazyLayer):
    _size_name = "in_channels"

    def __init__(
        self,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )


class _LazyConvTranspose(_LazyLayer):
    _size_name = "in_channels"

    def __init__(
        self,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            out_channels,
            kernel_size,
            stride,
            padding,
            output_padding,
            groups,
            bias,
            dilation,
            padding_mode,
            device,
            dtype,
        )


LazyConv1d, LazyConv2d, LazyConv3d = lazy_forms(_LazyConv, Conv1d, Conv2d, Conv3d, arguments="5, 1")
LazyConvTranspose1d, LazyConvTranspose2d, LazyConvTranspose3d = lazy_forms(
    _LazyConvTranspose, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, arguments="5, 1"
)
