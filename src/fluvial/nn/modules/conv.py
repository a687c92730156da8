"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn.functional.windows import Ints
from fluvial.nn.modules.linear import Where, add_parameters, reset_by_fan_in
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d"]


def as_tuple(value: Any, rank: int) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * rank


class _ConvNd(Module):
    _rank: int
    _convolve: Callable[..., Tensor]
    weight: Parameter
    bias: Parameter | None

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
        super().__init__()
        name, rank = self._get_name(), self._rank
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = (as_tuple(x, rank) for x in (kernel_size, stride, dilation))
        self.padding = padding if isinstance(padding, str) else as_tuple(padding, rank)
        self.padding_mode = padding_mode
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not divide into {groups} groups.")
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or set(self.stride) != {1}):
            raise ValueError(f"{name}: padding must be numbers, 'valid', or 'same' with stride 1, not {padding!r}.")
        if padding_mode != "zeros":
            kind = NotImplementedError if padding_mode in ("reflect", "replicate", "circular") else ValueError
            raise kind(f"{name}: only padding_mode='zeros' is supported, but got {padding_mode!r}.")
        filters = out_channels, in_channels // groups, *self.kernel_size
        add_parameters(self, device, dtype, weight=filters, bias=(out_channels,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return self._convolve(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        usual = {"kernel_size": None, "stride": None, "padding": (0,) * self._rank, "dilation": (1,) * self._rank}
        settings = {name: getattr(self, name) for name in usual} | {
            "groups": self.groups,
            "bias": self.bias is not None,
        }
        shown = [f"{name}={value}" for name, value in settings.items() if value != usual.get(name, 1)]
        return ", ".join([f"{self.in_channels}, {self.out_channels}", *shown])


class Conv1d(_ConvNd):
    """Slides learned filters along [batch, channels, length].

    >>> Conv1d(2, 4, 3)(flow.ones(1, 2, 8)).shape
    fluvial.Size([1, 4, 6])
    """

    _rank, _convolve = 1, staticmethod(F.conv1d)


class Conv2d(_ConvNd):
    """Slides learned filters over [batch, channels, height, width].

    >>> Conv2d(2, 4, 3, padding="same")(flow.ones(1, 2, 8, 8)).shape
    fluvial.Size([1, 4, 8, 8])
    """

    _rank, _convolve = 2, staticmethod(F.conv2d)


class Conv3d(_ConvNd):
    """Slides learned filters through [batch, channels, depth, height, width].

    >>> Conv3d(2, 4, 2, stride=2)(flow.ones(1, 2, 4, 4, 4)).shape
    fluvial.Size([1, 4, 2, 2, 2])
    """

    _rank, _convolve = 3, staticmethod(F.conv3d)
