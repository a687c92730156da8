"""Layers that compute on fake-quantized inputs and weights. Their biases and outputs stay floats."""

from __future__ import annotations

from typing import Any

from fluvial import nn, ops
from fluvial.core.autocasting import converted
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.extras.quantization.observers import MinMaxObserver, MovingAverageMinMaxObserver
from fluvial.extras.quantization.quantizers import FakeQuantization
from fluvial.ir import dtypes
from fluvial.nn import functional as F
from fluvial.nn.functional.windows import Ints
from fluvial.nn.modules.conv import _ConvForwardNd


class _Quantized(nn.Module):
    weight: nn.Parameter
    current_train_step: Tensor  # it stays 0, so the observer moves throughout training. Fill it with 2 to stop that

    def _add_observers(self, formula: str, bits: int, scheme: str, per_layer: bool, momentum: float) -> None:
        self.input_min_max_observer = MovingAverageMinMaxObserver(1, formula, bits, scheme, momentum)
        self.weight_min_max_observer = MinMaxObserver(formula, bits, scheme, per_layer)
        self.fake_quantizer = FakeQuantization(formula, bits, scheme)
        self.register_buffer("current_train_step", ops.zeros(1, dtype=dtypes.int64))

    def _quantized(self, input: Tensor) -> tuple[Tensor, Tensor]:
        """The input and the weight."""
        x = self.fake_quantizer(input, *self.input_min_max_observer(input, self.current_train_step))
        return x, self.fake_quantizer(self.weight, *self.weight_min_max_observer(self.weight))


class _QatConv(_Quantized, _ConvForwardNd):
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
        quantization_formula: str = "google",
        quantization_bit: int = 8,
        quantization_scheme: str = "symmetric",
        weight_quant_per_layer: bool = True,
        input_quant_momentum: float = 0.95,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode)
        self._add_observers(
            quantization_formula, quantization_bit, quantization_scheme, weight_quant_per_layer, input_quant_momentum
        )

    def forward(self, input: Tensor) -> Tensor:
        # What the convolution refuses must not reach the observer.
        self._conv_forward(*map(_outline, (input, self.weight, self.bias)))
        return self._conv_forward(*self._quantized(input), self.bias)


def _outline(x: Any) -> Any:
    """`x` without its values, in the dtype that autocast would give it."""
    if not isinstance(x, Tensor):
        return x
    low = dict(state.autocast).get(x.device.type, x.dtype)
    return converted(ops.empty(x.shape, dtype=x.dtype, device="meta"), {"meta": low})


class QatConv1d(_QatConv, nn.Conv1d):
    """`nn.Conv1d` of an input on the grid of its moving extremes, and a weight on that of its own.

    >>> QatConv1d(1, 2, 3)(flow.ones(1, 1, 5)).shape
    fluvial.Size([1, 2, 3])
    """


class QatConv2d(_QatConv, nn.Conv2d):
    """`QatConv1d`, for images.

    >>> QatConv2d(1, 2, 3)(flow.ones(1, 1, 5, 5)).shape
    fluvial.Size([1, 2, 3, 3])
    """


class QatConv3d(_QatConv, nn.Conv3d):
    """`QatConv1d`, for volumes.

    >>> QatConv3d(1, 2, 3)(flow.ones(1, 1, 5, 5, 5)).shape
    fluvial.Size([1, 2, 3, 3, 3])
    """


class QatLinear(_Quantized, nn.Linear):
    """`nn.Linear`, quantized as `QatConv1d` is.

    >>> QatLinear(3, 2)(flow.ones(3)).shape
    fluvial.Size([2])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        quantization_formula: str = "google",
        quantization_bit: int = 8,
        quantization_scheme: str = "symmetric",
        weight_quant_per_layer: bool = True,
        input_quant_momentum: float = 0.95,
    ) -> None:
        super().__init__(in_features, out_features, bias)
        self._add_observers(
            quantization_formula, quantization_bit, quantization_scheme, weight_quant_per_layer, input_quant_momentum
        )

    def forward(self, input: Tensor) -> Tensor:
        F.linear(*map(_outline, (input, self.weight, self.bias)))
        return F.linear(*self._quantized(input), self.bias)
