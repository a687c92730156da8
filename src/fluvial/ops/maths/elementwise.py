"""Pointwise maths."""

from __future__ import annotations

from typing import Any

from fluvial.core.errors import error
from fluvial.core.promotion import common_dtype
from fluvial.core.tensor import Tensor, method, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import Kind
from fluvial.ops.data import tensor
from fluvial.ops.forms import op, pointwise, scale_may_lead, synonym, unary_op, with_out
from fluvial.ops.maths.arguments import operands
from fluvial.ops.queries import result_type
from fluvial.primitives import arithmetic, division, transcendental
from fluvial.primitives.logic import choose
from fluvial.primitives.matmul import check_same_dtype
from fluvial.primitives.mutation import update

__all__ = [
    "abs", "absolute", "add", "addcdiv", "addcmul", "conj", "div", "divide", "exp", "exp2", "expm1", "float_power",
    "floor_divide", "lerp", "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2", "maximum", "minimum", "mul",
    "multiply", "neg", "negative", "positive", "pow", "reciprocal", "relu", "rsqrt", "rsub", "sigmoid", "sign", "sqrt",
    "square", "sub", "subtract", "true_divide",
]  # fmt: skip

_function = unary_op(__name__)

abs = _function("abs", arithmetic.absolute, "The magnitude", "-2", "2")
neg = _function("neg", arithmetic.negate, "The negative", "-2", "2")
sign = _function("sign", arithmetic.sign, "The sign", "-2, 0", "-1,  0")
relu = _function("relu", arithmetic.relu, "The positive part", "-1, 2", "0, 2")
sqrt = _function("sqrt", transcendental.sqrt, "The square root", "4", "2.")
rsqrt = _function("rsqrt", transcendental.rsqrt, "The reciprocal square root", "4", "0.5000")
exp = _function("exp", transcendental.exp, "The exponential", "1", "2.7183")
expm1 = _function("expm1", transcendental.expm1, "The exponential, less 1,", "1e-10", "1.0000e-10")
log = _function("log", transcendental.log, "The natural logarithm", "0", "-inf")
log1p = _function("log1p", transcendental.log1p, "The logarithm of 1 plus the value", "1e-10", "1.0000e-10")
exp2 = _function("exp2", transcendental.exp2, "2 to the power", "3", "8.")
log2 = _function("log2", transcendental.log2, "The logarithm in base 2", "8", "3.")
log10 = _function("log10", transcendental.log10, "The logarithm in base 10", "1000", "3.")
sigmoid = _function("sigmoid", transcendental.sigmoid, "The logistic function", "0", "0.5000")


def _tensors(input: Any, other: Any) -> tuple[Tensor, Tensor]:
    """Two operands, of which one at least is a real tensor, so that the result is one."""
    a, b = operand(input), operand(other)
    if a._meta.is_number and b._meta.is_number:
        a = tensor(input)
    return a, b


def _scaled(other: Tensor, alpha: Any, input: Tensor) -> Tensor:
    if type(alpha) is int and alpha == 1:
        return other
    dtype, kind = result_type(input, other), operand(alpha).dtype._kind
    if kind > max(dtype._kind, Kind.INTEGER) or (kind is Kind.BOOL and dtype is not dtypes.bool):
        raise error(RuntimeError, f"a result of {dtype} cannot be scaled by alpha={alpha}. Multiply `other` instead.")
    return (other if other._meta.is_number else other.to(dtype)) * (bool(alpha) if dtype is dtypes.bool else alpha)


@pointwise(arithmetic.add)
@scale_may_lead("alpha", 2)
def add(input: Tensor | complex, other: Tensor | complex, *, alpha: complex = 1) -> Tensor:
    """`input + alpha * other`.

    >>> add(flow.tensor([1, 2]), 0.5, alpha=2)
    tensor([2., 3.])
    """
    a, b = _tensors(input, other)
    return a + _scaled(b, alpha, a)


@pointwise(arithmetic.subtract)
@scale_may_lead("alpha", 2)
def sub(input: Tensor | complex, other: Tensor | complex, *, alpha: complex = 1) -> Tensor:
    """`input - alpha * other`.

    >>> sub(flow.tensor([1, 2]), 1, alpha=2)
    tensor([-1,  0])
    """
    a, b = _tensors(input, other)
    return a - _scaled(b, alpha, a)


@with_out
def rsub(input: Tensor, other: Tensor | complex, *, alpha: complex = 1) -> Tensor:
    """`other - alpha * input`.

    >>> rsub(flow.tensor([1, 2]), 5, alpha=2)
    tensor([3, 1])
    """
    tensor_argument(input)
    return sub(other, input, alpha=alpha)


@method
def positive(input: Tensor) -> Tensor:
    """`+input`, which is the tensor itself.

    >>> positive(flow.tensor([-1]))
    tensor([-1])
    """
    tensor_argument(input)
    return +input


@pointwise(arithmetic.multiply)
def mul(input: Tensor | complex, other: Tensor | complex) -> Tensor:
    """`input * other`.

    >>> mul(flow.tensor([1, 2]), 3)
    tensor([3, 6])
    """
    return arithmetic.multiply(*_tensors(input, other))


@pointwise(arithmetic.divide)
def div(input: Tensor | complex, other: Tensor | complex, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, exact or rounded by "floor" or "trunc".

    >>> div(flow.tensor([-7]), 2, rounding_mode="trunc")
    tensor([-3])
    """
    a, b = _tensors(input, other)
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return a // b
    if rounding_mode != "trunc":
        raise error(RuntimeError, f"rounding_mode must be None, 'trunc' or 'floor', but got {rounding_mode!r}.")
    dtype = result_type(a, b)
    if dtypes.is_inexact(dtype):
        return arithmetic.truncate(a / b)
    a, b = a.to(dtype), b.to(dtype)
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


@pointwise(arithmetic.divide)
def true_divide(input: Tensor | complex, other: Tensor | complex) -> Tensor:
    """`input / other`.

    >>> true_divide(flow.tensor([1]), 2)
    tensor([0.5000])
    """
    return div(input, other)


absolute, negative = synonym(abs, "absolute"), synonym(neg, "negative")
subtract, multiply, divide = synonym(sub, "subtract"), synonym(mul, "multiply"), synonym(div, "divide")


@pointwise()
def floor_divide(input: Tensor | float, other: Tensor | float) -> Tensor:
    """`input // other`.

    >>> floor_divide(flow.tensor([-7]), 2)
    tensor([-4])
    """
    return division.floor_divide(*_tensors(input, other))


@pointwise()
def pow(input: Tensor | complex, exponent: Tensor | complex) -> Tensor:
    """`input ** exponent`.

    >>> pow(2, flow.tensor([3]))
    tensor([8])
    """
    return operands(input, exponent)[0] ** exponent


@op
def float_power(input: Tensor | complex, exponent: Tensor | complex) -> Tensor:
    """`input ** exponent`, in float64 or complex128.

    >>> float_power(flow.tensor([2]), -1)
    tensor([0.5000], dtype=fluvial.float64)
    """
    dtype = _widest(*operands(input, exponent))
    return pow(*(x.to(dtype) if isinstance(x, Tensor) else x for x in (input, exponent)))


def _widest(a: Tensor, b: Tensor) -> dtypes.dtype:
    return dtypes.complex128 if a.dtype.is_complex or b.dtype.is_complex else dtypes.float64


@method
def float_power_(input: Tensor, exponent: Tensor | complex) -> Tensor:
    """`float_power`, in place. The tensor must have the result's dtype already."""
    if input.dtype is not (dtype := _widest(input, operand(exponent))):
        raise error(RuntimeError, f"a result of {dtype} cannot be stored in {input.dtype}. Use `float_power`.")
    return update(float_power, input, exponent)


@pointwise()
def square(input: Tensor) -> Tensor:
    """The square of each element.

    >>> square(flow.tensor([3]))
    tensor([9])
    """
    return input.long() if tensor_argument(input).dtype is dtypes.bool else input * input


@pointwise()
def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`.

    >>> reciprocal(flow.tensor([4]))
    tensor([0.2500])
    """
    tensor_argument(input)
    return 1 / input


@op
def conj(input: Tensor) -> Tensor:
    """The complex conjugate. A real tensor is returned as it is.

    >>> conj(flow.tensor([1j]))
    tensor([0.-1.j])
    """
    return arithmetic.conjugate(input) if tensor_argument(input).dtype.is_complex else input


@op
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow.

    >>> logaddexp(flow.tensor([1000.0]), flow.tensor([1000.0]))
    tensor([1000.6932])
    """
    tensor_argument(input), tensor_argument(other)
    return transcendental.logaddexp(input, other)


@op
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2**input + 2**other)`, without overflow.

    >>> logaddexp2(flow.tensor([1000.0]), flow.tensor([1000.0]))
    tensor([1001.])
    """
    return transcendental.logaddexp2(input, other)


@op
def minimum(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, or NaN if either is. At a tie, each gets half of the gradient.

    >>> minimum(flow.tensor([1, 5]), flow.tensor(2.5))
    tensor([1.0000, 2.5000])
    """
    return arithmetic.minimum(input, other)


@op
def maximum(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, or NaN if either is. At a tie, each gets half of the gradient.

    >>> maximum(flow.tensor([1, 5]), flow.tensor(2.5))
    tensor([2.5000, 5.0000])
    """
    return arithmetic.maximum(input, other)


@pointwise()
def lerp(input: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    """`input + weight * (end - input)`, which is exactly `end` for a weight of 1.

    >>> lerp(flow.tensor([0.0]), flow.tensor([8.0]), 0.25)
    tensor([2.])
    """
    weight = operand(weight)
    check_same_dtype(tensor_argument(input), tensor_argument(end), weight._meta if weight.ndim else None)
    gap = end - input
    return choose(abs(weight) < 0.5, input + weight * gap, end - gap * (1 - weight))


def _first_factor(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: complex) -> Tensor:
    dtype = common_dtype([tensor_argument(x) for x in (input, tensor1, tensor2)])
    return tensor1.to(dtype) * (value if dtypes.is_inexact(dtype) else int(value.real))


@pointwise()
@scale_may_lead("value", 3)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: complex = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`.

    >>> addcmul(flow.ones(1), flow.tensor([2.0]), flow.tensor([3.0]), value=2)
    tensor([13.])
    """
    return input + _first_factor(input, tensor1, tensor2, value) * tensor2


@pointwise()
@scale_may_lead("value", 3)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: complex = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`.

    >>> addcdiv(flow.ones(1), flow.tensor([3.0]), flow.tensor([2.0]), value=2)
    tensor([4.])
    """
    if not any(dtypes.is_inexact(tensor_argument(x).dtype) for x in (tensor1, tensor2)):
        raise error(RuntimeError, "both `tensor1` and `tensor2` are integers. Convert one with `float()`.")
    return input + _first_factor(input, tensor1, tensor2, value) / tensor2
