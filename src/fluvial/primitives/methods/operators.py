"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluvial.core.autocasting import call_converted
from fluvial.core.dispatch import binary, unary
from fluvial.core.errors import error, published
from fluvial.core.shortcuts import shortcut
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, as_operand, method, operand
from fluvial.ir import dtypes
from fluvial.primitives import arithmetic, division, logic, transcendental
from fluvial.primitives.creation import copy_of
from fluvial.primitives.matmul import matmul as matrix_product
from fluvial.primitives.matmul import product
from fluvial.primitives.mutation import binary_update, update


def _bind(name: str, function: Callable[..., Any]) -> None:
    published(function, f"__{name}__")
    method(function)


for _name, _primitive in {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "div": arithmetic.divide,
    "floordiv": division.floor_divide,
    "mod": division.remainder,
    "and": logic.and_,
    "or": logic.or_,
    "xor": logic.xor,
    "lshift": logic.shift_left,
    "rshift": logic.shift_right,
}.items():
    _bind(_name, binary(_primitive))
    _bind(f"r{_name}", binary(_primitive, reflected=True))
    _bind(f"i{_name}", binary_update(_primitive))

_bind("eq", binary(logic.equal))
_bind("ne", binary(logic.not_equal))
_bind("lt", binary(logic.less))
_bind("le", binary(logic.less_equal))
_bind("gt", binary(logic.less, reflected=True))
_bind("ge", binary(logic.less_equal, reflected=True))
_bind("neg", unary(arithmetic.negate))
_bind("abs", unary(arithmetic.absolute))
_bind("invert", unary(logic.not_))

_CHEAP_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: copy_of,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: transcendental.half_power,
    -0.5: transcendental.negative_half_power,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@method
def __pow__(input: Tensor, exponent: Any) -> Tensor:
    if type(exponent) in (int, float):
        if input._meta.dtype.is_floating_point and exponent in _CHEAP_POWERS:
            return _CHEAP_POWERS[exponent](input)
        if type(exponent) is int and exponent < 0 and not dtypes.is_inexact(input._meta.dtype):
            raise error(RuntimeError, f"integers have no negative powers, but got {exponent}. Convert to floats.")
    exponent = as_operand(exponent)
    return NotImplemented if exponent is None else transcendental.power(input, exponent)


_bind("rpow", binary(transcendental.power, reflected=True))


@method
def __ipow__(input: Tensor, exponent: Any) -> Tensor:
    operand(exponent)
    return update(__pow__, input, exponent)


@method
def __pos__(input: Tensor) -> Tensor:
    if input._meta.dtype is dtypes.bool:
        raise error(RuntimeError, "booleans have no sign. Convert them with `to`.")
    return input


@shortcut
def _product_with_vector(a: Tensor, b: Tensor) -> Tensor:
    return product(a, b)


@method
def __matmul__(a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(b, Tensor):
        return NotImplemented
    if state.autocast:
        return call_converted(product, None, (a, b), {})
    return matrix_product(a, b) if a._meta.ndim > 1 and b._meta.ndim > 1 else _product_with_vector(a, b)


@method
def __rmatmul__(b: Tensor, a: Tensor) -> Tensor:
    return a @ b if isinstance(a, Tensor) else NotImplemented
