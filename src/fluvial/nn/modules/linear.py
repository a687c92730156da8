"""Linear maps, and layers that only rearrange."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from fluvial.core.device import device as Device
from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn import init
from fluvial.nn.modules.lazy import _LazyLayer, lazy_form
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import OptionalParameter, Parameter
from fluvial.ops import empty

__all__ = ["Bilinear", "Identity", "LazyLinear", "Linear"]

Where: TypeAlias = str | Device | None


def add_parameters(module: Module, device: Where, dtype: DType | None, **shapes: tuple[int, ...] | None) -> None:
    """Register a parameter of each shape, still to be initialised, or None for no shape."""
    for name, shape in shapes.items():
        parameter = None if shape is None else Parameter(empty(shape, device=device, dtype=dtype))
        module.register_parameter(name, parameter)


def reset_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """Draw both uniformly, within one over the root of the fan-in."""
    init.kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in = math.prod(weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0.0
        init.uniform_(bias, -bound, bound)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer.

    >>> Identity(64)(flow.ones(1))
    tensor([1.])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    """`input @ weight.T + bias`.

    >>> Linear(3, 5)(flow.ones(2, 3)).shape
    fluvial.Size([2, 5])
    """

    weight: Parameter
    bias: OptionalParameter

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Where = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        add_parameters(self, device, dtype, weight=(out_features, in_features), bias=(out_features,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly, within one over the root of `in_features`."""
        reset_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """The name under which PyTorch shows the output projection of attention."""


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature `k`.

    >>> Bilinear(2, 3, 5)(flow.ones(4, 2), flow.ones(4, 3)).shape
    fluvial.Size([4, 5])
    """

    weight: Parameter
    bias: OptionalParameter
    _repr_attributes = ("in1_features", "in2_features", "out_features")

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if in1_features <= 0:
            raise ValueError(f"Bilinear: in1_features must be positive, but got {in1_features}.")
        shape = self.out_features, self.in1_features, self.in2_features = out_features, in1_features, in2_features
        add_parameters(self, device, dtype, weight=shape, bias=(out_features,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly, within one over the root of `in1_features`."""
        bound = self.in1_features**-0.5
        for tensor in self.weight, self.bias:
            if tensor is not None:
                init.uniform_(tensor, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class _LazyLinear(_LazyLayer):
    _size_name = "in_features"

    def __init__(self, out_features: int, bias: bool = True, device: Where = None, dtype: DType | None = None) -> None:
        super().__init__(out_features, bias, device, dtype)


LazyLinear = lazy_form(_LazyLinear, Linear, -1, "5", (2, 3))
