"""Checks of the arguments that pointwise ops share."""

from __future__ import annotations

import numbers
import operator
from typing import Any

from fluvial.core.errors import error
from fluvial.core.promotion import get_default_dtype
from fluvial.core.tensor import Tensor, operand, tensor_argument
from fluvial.ir import dtypes


def operands(input: Any, other: Any) -> tuple[Tensor, Tensor]:
    """Two operands, of which one may be a number."""
    a, b = operand(input), operand(other)
    if a is not input and b is not other:
        raise error(TypeError, f"expected at least one tensor, but got {input} and {other}.")
    return a, b


def whole_number(name: str, value: Any) -> int:
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise error(TypeError, f"`{name}` must be an int, but got {value!r}.")
    if not -(2**63) <= operator.index(value) < 2**63:
        raise error(ValueError, f"`{name}` must fit in 64 bits, but got {value}.")
    return operator.index(value)


def real_number(name: str, value: Any) -> float:
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise error(TypeError, f"`{name}` must be a real number, but got {value!r}.")
    return float(value)


def check_real(input: Tensor) -> None:
    if tensor_argument(input).dtype.is_complex:
        raise error(RuntimeError, f"expected real numbers, but got {input.dtype}. Take `real` or `abs` first.")


def check_floating(input: Tensor) -> None:
    if not tensor_argument(input).dtype.is_floating_point:
        raise error(RuntimeError, f"expected floating-point numbers, but got {input.dtype}. Convert them with `to`.")


def widened(input: Tensor) -> tuple[Tensor, dtypes.dtype]:
    """Real numbers in the dtype that a formula of several steps should run in, and the dtype of its result."""
    check_real(input)
    dtype = input.dtype if input.dtype.is_floating_point else get_default_dtype()
    return input.to(dtypes.widened(dtype)), dtype
