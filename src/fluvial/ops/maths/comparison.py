"""Comparisons, logic and selection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, overload

from fluvial.core.errors import error, published
from fluvial.core.meta import checked_sizes
from fluvial.core.shortcuts import shortcut
from fluvial.core.tensor import Tensor, method, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import real_number
from fluvial.ops.forms import pointwise, synonym, with_out
from fluvial.primitives.creation import indices_along
from fluvial.primitives.logic import choose
from fluvial.primitives.methods.conversion import checked_fill

__all__ = [
    "allclose", "eq", "equal", "fill", "ge", "greater", "greater_equal", "gt", "isclose", "isfinite", "isinf", "isnan",
    "le", "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "masked_fill", "ne",
    "not_equal", "tril", "triu", "where",
]  # fmt: skip


def _comparison(name: str, symbol: str, result: str) -> Callable[..., Tensor]:
    operator = getattr(Tensor, f"__{name}__")

    def compare(input: Tensor, other: Tensor | complex) -> Tensor:
        tensor_argument(input)
        return operator(input, operand(other))

    published(compare, name)
    compare.__doc__ = f"`input {symbol} other`.\n\n>>> flow.{name}(flow.tensor([1]), 2)\ntensor([{result}])\n"
    return pointwise()(compare)


eq, ne = _comparison("eq", "==", "False"), _comparison("ne", "!=", "True")
lt, le = _comparison("lt", "<", "True"), _comparison("le", "<=", "True")
gt, ge = _comparison("gt", ">", "False"), _comparison("ge", ">=", "False")
not_equal, less, less_equal = synonym(ne, "not_equal"), synonym(lt, "less"), synonym(le, "less_equal")
greater, greater_equal = synonym(gt, "greater"), synonym(ge, "greater_equal")


def truth(input: Tensor) -> Tensor:
    return input if tensor_argument(input).dtype is dtypes.bool else input != 0


@pointwise()
def logical_not(input: Tensor) -> Tensor:
    """Where `input` is zero.

    >>> logical_not(flow.tensor([0, 2]))
    tensor([ True, False])
    """
    return ~truth(input)


@pointwise()
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Where both are not zero.

    >>> logical_and(flow.tensor([0, 2]), flow.tensor(1))
    tensor([False,  True])
    """
    return truth(input) & truth(other)


@pointwise()
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Where either is not zero.

    >>> logical_or(flow.tensor([0, 2]), flow.tensor(0))
    tensor([False,  True])
    """
    return truth(input) | truth(other)


@pointwise()
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Where just one of the two is not zero.

    >>> logical_xor(flow.tensor([0, 2]), flow.tensor(1))
    tensor([ True, False])
    """
    return truth(input) ^ truth(other)


@method
def isnan(input: Tensor) -> Tensor:
    """Which elements are NaN.

    >>> isnan(flow.tensor([math.nan]))
    tensor([True])
    """
    return ne(input, input)


@method
def isinf(input: Tensor) -> Tensor:
    """Which elements are infinite.

    >>> isinf(flow.tensor([-math.inf]))
    tensor([True])
    """
    return abs(input.detach()) == math.inf if dtypes.is_inexact(tensor_argument(input).dtype) else isnan(input)


@method
def isfinite(input: Tensor) -> Tensor:
    """Which elements are neither infinite nor NaN.

    >>> isfinite(flow.tensor([1, math.nan]))
    tensor([ True, False])
    """
    return ~(isinf(input) | isnan(input))


@method
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Where `|input - other| <= atol + rtol * |other|`.

    >>> isclose(flow.tensor([1.0]), flow.tensor([1.000001]))
    tensor([True])
    """
    if tensor_argument(input).dtype is not tensor_argument(other).dtype:
        raise error(RuntimeError, f"{input.dtype} does not match {other.dtype}. Convert one with `to`.")
    rtol, atol = real_number(rtol, "rtol"), real_number(atol, "atol")
    if not (rtol >= 0 and atol >= 0):
        raise error(RuntimeError, f"rtol and atol cannot be negative, but got {rtol} and {atol}.")
    a, b = input.detach() * 1.0, other.detach() * 1.0
    close = (input == other) | (isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@method
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere.

    >>> allclose(flow.ones(2), flow.ones(2))
    True
    """
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@method
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all elements are equal.

    >>> equal(flow.ones(2), flow.ones(1))
    False
    """
    return tensor_argument(input).shape == tensor_argument(other).shape and bool((input == other).all())


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Tensor | complex, other: Tensor | complex) -> Tensor: ...
@shortcut
@with_out
def where(condition: Tensor, input: Tensor | complex | None = None, other: Tensor | complex | None = None) -> Any:
    """`input` where `condition` holds, and `other` elsewhere. With neither, the indices at which it holds.

    >>> where(flow.tensor([True, False]), 1.0, 0)
    tensor([1., 0.])
    """
    if input is None and other is None:
        return truth(condition).nonzero(as_tuple=True)
    result = choose(truth(condition) if tensor_argument(condition).dtype is dtypes.uint8 else condition, input, other)
    for value in input, other:
        if type(value) is int:
            checked_fill(value, result.dtype)
    return result


def _where(input: Tensor, condition: Tensor, other: Tensor | complex) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, input, other)


published(_where, "where")
method(_where)


@method
def __contains__(input: Tensor, element: Tensor | complex) -> bool:
    return bool(eq(input, element).any())


@pointwise()
@shortcut
def masked_fill(input: Tensor, mask: Tensor, value: Tensor | complex) -> Tensor:
    """`input`, with `value` where `mask` holds.

    >>> masked_fill(flow.arange(2), flow.tensor([True, False]), 9)
    tensor([9, 1])
    """
    return _filled(input, mask, value).contiguous()


def fill(input: Tensor, value: Tensor | complex) -> Tensor:
    """A tensor like `input`, with every element `value`.

    >>> fill(flow.arange(2), 9)
    tensor([9, 9])
    """
    return _filled(input, operand(True), value)


def _filled(input: Tensor, mask: Tensor, value: Tensor | complex) -> Tensor:
    dtype = tensor_argument(input).dtype
    if isinstance(value, Tensor) and value.ndim:
        raise error(RuntimeError, f"`value` must be a number or a 0-d tensor, but is {list(value.shape)}. Use `where`.")
    if not isinstance(value, Tensor) or (value.is_complex() and not dtype.is_complex):
        value = checked_fill(value, dtype)
    return choose(mask, value.to(dtype), input)


def _above(diagonal: int, input: Tensor) -> Tensor:
    """How far above `diagonal` each element lies."""
    if tensor_argument(input).ndim < 2:
        raise error(RuntimeError, f"expected at least 2 dimensions, but got {input.ndim}.")
    return indices_along(input, -1) - indices_along(input, -2) - checked_sizes([diagonal])[0]


@pointwise()
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above the given diagonal.

    >>> tril(flow.ones(2, 2))
    tensor([[1., 0.],
            [1., 1.]])
    """
    return choose(_above(diagonal, input) <= 0, input, False).contiguous()


@pointwise()
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below the given diagonal.

    >>> triu(flow.ones(2, 2), 1)
    tensor([[0., 1.],
            [0., 0.]])
    """
    return choose(_above(diagonal, input) >= 0, input, False).contiguous()
