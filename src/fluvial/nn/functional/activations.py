"""Activation functions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32_on_gpu, autocast_low
from fluvial.core.dispatch import unary
from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import check_floating, check_inexact, check_same_dtype, real_number, widened
from fluvial.ops.random import draw
from fluvial.primitives import transcendental
from fluvial.primitives.creation import indices_along
from fluvial.primitives.logic import choose
from fluvial.primitives.mutation import update, update_pointwise
from fluvial.primitives.transcendental import logaddexp

__all__ = [
    "celu", "celu_", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_softmax", "logsigmoid", "mish", "prelu", "relu", "relu6",
    "relu_", "rrelu", "rrelu_", "selu", "selu_", "sigmoid", "silu", "softmax", "softmin", "softplus", "softshrink",
    "softsign", "tanh", "tanhshrink", "threshold", "threshold_",
]  # fmt: skip

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activated(formula: Callable[..., Tensor], input: Tensor, inplace: bool, *settings: float) -> Tensor:
    check_floating(input)
    return update(formula, input, *settings) if inplace else formula(input, *settings)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`.

    >>> relu(flow.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    tensor_argument(input)
    return input.relu_() if inplace else input.relu()


def relu_(input: Tensor) -> Tensor:
    """`relu`, in place.

    >>> relu_(flow.tensor([-1.0]))
    tensor([0.])
    """
    return relu(input, inplace=True)


def _in_kind(number: float, name: str, like: Tensor) -> float:
    """A setting of an activation that takes integers too. For those, it loses its fraction."""
    dtype, real = tensor_argument(like).dtype, real_number(number, name)
    if dtype.is_floating_point:
        return real
    if dtype._kind is not dtypes.Kind.INTEGER or not math.isfinite(real):
        raise error(RuntimeError, f"`{name}`={number} cannot be used with {dtype}. Convert the input with `float()`.")
    return int(number)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it exceeds `threshold`, and `value` elsewhere.

    >>> threshold(flow.tensor([1.0, 3.0]), 2, 9)
    tensor([9., 3.])
    """
    settings = _in_kind(threshold, "threshold", input), _in_kind(value, "value", input)
    return update(_threshold, input, *settings) if inplace else _threshold(input, *settings)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold`, in place.

    >>> threshold_(flow.tensor([1.0]), 2, 9)
    tensor([9.])
    """
    return update(_threshold, input, _in_kind(threshold, "threshold", input), _in_kind(value, "value", input))


@fused
def _threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    return choose(x <= threshold, value, x)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, limited to a range. Unlike `clamp`, it has no gradient at the limits themselves.

    >>> hardtanh(flow.tensor([-3.0, 0.5]))
    tensor([-1.0000,  0.5000])
    """
    if min_val > max_val:
        raise error(ValueError, f"min_val={min_val} cannot be greater than max_val={max_val}.")
    limits = _in_kind(min_val, "min_val", input), _in_kind(max_val, "max_val", input)
    if limits[0] < 0 and not input.dtype.is_signed:
        raise error(RuntimeError, f"min_val={min_val} is negative, but {input.dtype} has no sign.")
    return update(_hardtanh, input, *limits) if inplace else _hardtanh(input, *limits)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh`, in place.

    >>> hardtanh_(flow.tensor([3.0]))
    tensor([1.])
    """
    return hardtanh(input, min_val, max_val, inplace=True)


@fused
def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return choose(x <= low, low, choose(x >= high, high, x))


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, limited to [0, 6].

    >>> relu6(flow.tensor([-1.0, 7.0]))
    tensor([0., 6.])
    """
    return hardtanh(input, 0, 6, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`.

    >>> hardsigmoid(flow.tensor([0.0, 4.0]))
    tensor([0.5000, 1.0000])
    """
    return _activated(_hardsigmoid, input, inplace)


@fused
def _hardsigmoid(x: Tensor) -> Tensor:
    return (_hardtanh(widened(x) + 3, 0, 6) / 6).to(x.dtype)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`.

    >>> hardswish(flow.tensor([1.0, 4.0]))
    tensor([0.6667, 4.0000])
    """
    return _activated(_hardswish, input, inplace)


@fused
def _hardswish(input: Tensor) -> Tensor:
    x = widened(input)
    return (x * _hardsigmoid(x)).to(input.dtype)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, with zeros where it is within `lambd` of zero.

    >>> hardshrink(flow.tensor([0.3, 2.0]))
    tensor([0., 2.])
    """
    return _activated(_hardshrink, input, False, real_number(lambd, "lambd"))


@fused
def _hardshrink(x: Tensor, radius: float) -> Tensor:
    return choose(x.abs() <= radius, 0, x)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved `lambd` towards zero, but not past it.

    >>> softshrink(flow.tensor([0.3, 2.0]))
    tensor([0.0000, 1.5000])
    """
    check_floating(input)
    most = ops.finfo(input.dtype).max
    if not 0 <= lambd <= most:
        raise error(RuntimeError, f"lambd must be in [0, {most}] for {input.dtype}, but got {lambd}.")
    return _softshrink(input, lambd)


@fused
def _softshrink(x: Tensor, radius: float) -> Tensor:
    return choose(x.abs() <= radius, 0, choose(x > 0, x - radius, x + radius))


@fused
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`.

    >>> tanhshrink(flow.ones(1))
    tensor([0.2384])
    """
    return ops.sub(input, ops.tanh(input))


@fused
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`.

    >>> softsign(flow.ones(1))
    tensor([0.5000])
    """
    return input / (ops.abs(input) + 1)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere.

    >>> elu(flow.tensor([-1.0, 2.0]))
    tensor([-0.6321,  2.0000])
    """
    return _activated(_elu, input, inplace, real_number(alpha, "alpha"))


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, in place.

    >>> elu_(flow.tensor([-1.0]))
    tensor([-0.6321])
    """
    return elu(input, alpha, inplace=True)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere.

    >>> celu(flow.tensor([-2.0]), 2.0)
    tensor([-1.2642])
    """
    if not real_number(alpha, "alpha"):
        raise error(RuntimeError, "alpha cannot be 0, since the input is divided by it. Use `relu`.")
    return _activated(_elu, input, inplace, alpha, 1.0, 1 / alpha)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`celu`, in place.

    >>> celu_(flow.tensor([-1.0]))
    tensor([-0.6321])
    """
    return celu(input, alpha, inplace=True)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the `alpha` and the scale that keep a mean of 0 and a variance of 1.

    >>> selu(flow.ones(1))
    tensor([1.0507])
    """
    return _activated(_elu, input, inplace, SELU_ALPHA, SELU_SCALE)


def selu_(input: Tensor) -> Tensor:
    """`selu`, in place.

    >>> selu_(flow.ones(1))
    tensor([1.0507])
    """
    return selu(input, inplace=True)


@fused
def _elu(input: Tensor, alpha: float, scale: float = 1.0, rate: float = 1.0) -> Tensor:
    x = widened(input)
    tail = (choose(x > 0, 0, x) * rate).expm1()  # an overflow would spoil the gradient even where it is not chosen
    return choose(x > 0, x * scale, tail * (alpha * scale)).to(input.dtype)


@autocast_low
@fused
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one for all, or one for each channel, which is dimension 1.

    >>> prelu(flow.tensor([[-1.0, -1.0]]), flow.tensor([2.0, 3.0]))
    tensor([[-2., -3.]])
    """
    check_floating(input)
    check_same_dtype(input, weight, "weight")
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise error(RuntimeError, f"expected 1 or {channels} slopes in a vector, but got {list(weight.shape)}.")
    slopes = weight.reshape(() if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2)))
    return choose(input > 0, input, input * slopes)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """`leaky_relu` with a slope between `lower` and `upper`: drawn for each element in training, or else halfway.

    >>> rrelu(flow.tensor([-1.0]), 1.0, 3.0)
    tensor([-2.])
    """
    if not -math.inf < lower <= upper < math.inf:
        raise error(RuntimeError, f"expected finite bounds with lower <= upper, but got {lower} and {upper}.")
    return _activated(_rrelu, input, inplace, lower, upper, training)


def rrelu_(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Tensor:
    """`rrelu`, in place.

    >>> rrelu_(flow.tensor([-1.0]), 1.0, 3.0)
    tensor([-2.])
    """
    return rrelu(input, lower, upper, training, inplace=True)


@fused
def _rrelu(x: Tensor, lower: float, upper: float, training: bool) -> Tensor:
    slope = lower + draw(x) * (upper - lower) if training else (lower + upper) / 2
    return choose(x > 0, x, x * slope).to(x.dtype).contiguous()


@fused
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, which stays finite far to the left.

    >>> logsigmoid(flow.tensor([-1000.0]))
    tensor([-1000.])
    """
    check_floating(input)
    return (-logaddexp(-input, operand(0))).contiguous()


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`.

    >>> mish(flow.ones(1))
    tensor([0.8651])
    """
    return _activated(_mish, input, inplace)


@fused
def _mish(input: Tensor) -> Tensor:
    x = widened(input)
    return (x * logaddexp(x, operand(0)).tanh()).to(input.dtype)


@fused
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `input` along `dim`, times the sigmoid of the second.

    >>> glu(flow.tensor([4.0, 0.0]))
    tensor([2.])
    """
    check_floating(input)
    if not input.ndim or input.shape[checked_dim(dim, input.ndim)] % 2:
        raise error(RuntimeError, f"dimension {dim} of {list(input.shape)} cannot be cut into equal halves.")
    values, gates = widened(input).split([input.shape[dim] // 2] * 2, dim)
    return (values * gates.sigmoid()).to(input.dtype)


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
    return _activated(_leaky_relu, input, inplace, negative_slope)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu`, in place.

    >>> leaky_relu_(flow.tensor([-2.0]), 0.5)
    tensor([-1.])
    """
    return leaky_relu(input, negative_slope, inplace=True)


@fused
def _leaky_relu(x: Tensor, slope: float) -> Tensor:
    return x.where(x > 0, x * slope)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`.

    >>> silu(flow.tensor([1.0]))
    tensor([0.7311])
    """
    check_inexact(tensor_argument(input).dtype)
    return update_pointwise(transcendental.silu, input) if inplace else _silu(input)


_silu = unary(transcendental.silu)


@fused
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function at `input`: exact, or with `approximate="tanh"`.

    >>> gelu(flow.tensor([1.0]))
    tensor([0.8413])
    """
    check_floating(input)
    x = widened(input)
    if approximate == "none":
        weight = 0.5 + 0.5 * (x * math.sqrt(0.5)).erf()
    elif approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), which loses no digits in the left tail
        weight = (2 * math.sqrt(2 / math.pi) * x * (1 + 0.044715 * (x * x))).sigmoid()
    else:
        raise error(RuntimeError, f"`approximate` must be 'none' or 'tanh', but got {approximate!r}.")
    return (x * weight).to(input.dtype)


@fused
@autocast_float32_on_gpu
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input` exceeds `threshold`.

    >>> softplus(flow.tensor([0.0, 100.0]))
    tensor([  0.6931, 100.0000])
    """
    check_floating(input)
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


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """`softmax(-input)`.

    >>> softmin(flow.tensor([0.0, 1000.0]), 0)
    tensor([1., 0.])
    """
    return softmax(ops.neg(input), dim, _stacklevel + 1, dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A differentiable draw of a class, which is sharper for a lower temperature `tau`.

    With `hard`, the result is one-hot, and still has the gradient of the soft draw.

    >>> gumbel_softmax(flow.tensor([0.0, 100.0]), hard=True)
    tensor([0., 1.])
    """
    check_floating(logits)
    if eps != 1e-10:
        warnings.warn("gumbel_softmax: `eps` has no effect.", stacklevel=3)
    soft = ((widened(logits) + _gumbel_noise(logits)) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    return (indices_along(soft, dim) == soft.argmax(dim, keepdim=True)).to(soft.dtype) + (soft - soft.detach())


@fused
def _gumbel_noise(like: Tensor) -> Tensor:
    dtype = dtypes.widened(like.dtype)
    return -(-draw(like, dtype=dtype).clamp_min(ops.finfo(dtype).tiny).log()).log()
