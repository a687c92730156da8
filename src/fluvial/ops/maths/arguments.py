"""Checks of the arguments that pointwise ops share."""

from __future__ import annotations

from typing import Any

from fluvial.core.errors import error
from fluvial.core.promotion import get_default_dtype
from fluvial.core.tensor import Tensor, operand
from fluvial.ir import dtypes
from fluvial.ops.arguments import check_real


def operands(input: Any, other: Any) -> tuple[Tensor, Tensor]:
    """Two operands, of which one may be a number."""
    a, b = operand(input), operand(other)
    if a is not input and b is not other:
        raise error(TypeError, f"expected at least one tensor, but got {input} and {other}.")
    return a, b


def as_wide_floats(input: Tensor) -> tuple[Tensor, dtypes.dtype]:
    """Real numbers in the dtype that a formula of several steps should run in, and the dtype of its result."""
    check_real(input)
    dtype = input.dtype if input.dtype.is_floating_point else get_default_dtype()
    return input.to(dtypes.widened(dtype)), dtype
