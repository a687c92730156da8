"""Activation functions."""

from __future__ import annotations

import math
import warnings

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, operand, tensor_argument
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arrays.reductions import check_inexact, widened
from fluvial.primitives.mutation import update
from fluvial.primitives.transcendental import logaddexp

__all__ = ["gelu", "leaky_relu", "log_softmax", "relu", "sigmoid", "silu", "softmax", "softplus", "tanh"]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`.

    >>> relu(flow.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    tensor_argument(input)
    return input.relu_() if inplace else input.relu()


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`.

    >>> sigmoid(flow.zeros(1))
    tensor([0.5000])
    """
    return ops.sigmoid(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent.

    >>> tanh(flow.ones(1))
    tensor([0.7616])
    """
    return ops.tanh(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere.

    >>> leaky_relu(flow.tensor([-1.0, 2.0]), 0.5)
    tensor([-0.5000,  2.0000])
    """
    check_inexact(tensor_argument(input).dtype)
    return update(_leaky_relu, input, negative_slope) if inplace else _leaky_relu(input, negative_slope)


@fused
def _leaky_relu(x: Tensor, slope: float) -> Tensor:
    return x.where(x > 0, x * slope)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`.

    >>> silu(flow.tensor([1.0]))
    tensor([0.7311])
    """
    check_inexact(tensor_argument(input).dtype)
    return update(_silu, input) if inplace else _silu(input)


@fused
def _silu(input: Tensor) -> Tensor:
    x = widened(input)
    return (x * x.sigmoid()).to(input.dtype)


@fused
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function at `input`: exact, or with `approximate="tanh"`.

    >>> gelu(flow.tensor([1.0]))
    tensor([0.8413])
    """
    check_inexact(tensor_argument(input).dtype)
    x = widened(input)
    if approximate == "none":
        weight = 0.5 + 0.5 * (x * math.sqrt(0.5)).erf()
    elif approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), which loses no digits in the left tail
        weight = (2 * math.sqrt(2 / math.pi) * x * (1 + 0.044715 * (x * x))).sigmoid()
    else:
        raise error(RuntimeError, f"`approximate` must be 'none' or 'tanh', but got {approximate!r}.")
    return (x * weight).to(input.dtype)


@fused
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input` exceeds `threshold`.

    >>> softplus(flow.tensor([0.0, 100.0]))
    tensor([  0.6931, 100.0000])
    """
    check_inexact(tensor_argument(input).dtype)
    x = widened(input)
    scaled = x * operand(beta)
    return x.where(scaled > operand(threshold), logaddexp(scaled, operand(0)) / beta).to(input.dtype)


def _class_dim(input: Tensor, stacklevel: int) -> int:
    """With no `dim`, PyTorch takes the first dimension unless the tensor looks like a batch."""
    dim = int(tensor_argument(input).ndim not in (0, 1, 3))
    warnings.warn(f"softmax without `dim` guesses dim={dim}. Pass it.", stacklevel=stacklevel)
    return dim


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Turn scores into probabilities along `dim`.

    >>> softmax(flow.zeros(2), 0)
    tensor([0.5000, 0.5000])
    """
    return ops.softmax(input, _class_dim(input, _stacklevel) if dim is None else dim, dtype)


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Turn scores into log-probabilities along `dim`.

    >>> log_softmax(flow.zeros(2), 0)
    tensor([-0.6931, -0.6931])
    """
    return ops.log_softmax(input, _class_dim(input, _stacklevel) if dim is None else dim, dtype)
