"""Checks and conversions of the arguments that ops of every family take."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType


def integer(value: Any, name: str) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise error(TypeError, f"`{name}` must be an int, but got {value!r}.")
        value = operator.index(value)
    if not -(2**63) <= value < 2**63:
        raise error(ValueError, f"`{name}` must fit in 64 bits, but got {value}.")
    return value


def integers(values: Any, name: str) -> tuple[int, ...]:
    """One int, or a sequence of them."""
    return tuple([integer(value, name) for value in (values if isinstance(values, tuple | list) else [values])])


def check_reals(**arguments: Any) -> None:
    """Each must be a real number or a 0-d tensor, which is not read."""
    for name, value in arguments.items():
        if not isinstance(value, numbers.Real) and not (isinstance(value, Tensor) and not value.ndim):
            raise error(TypeError, f"`{name}` must be a real number, but got {value!r}.")


def real_number(value: Any, name: str) -> float:
    if type(value) is not float:
        check_reals(**{name: value})
    return float(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise error(TypeError, f"`{name}` must be True or False, but got {value!r}.")
    return bool(value)


def check_tensors(tensors: Sequence[Tensor], if_empty: type[Exception] = RuntimeError) -> None:
    if not isinstance(tensors, tuple | list):
        raise error(TypeError, f"expected a list or tuple of tensors, but got {type(tensors).__name__}.")
    if not tensors:
        raise error(if_empty, "expected at least one tensor.")
    for tensor in tensors:
        tensor_argument(tensor)


def check_same_dtype(input: Tensor, other: Tensor, name: str) -> None:
    if tensor_argument(input).dtype is not tensor_argument(other).dtype:
        raise error(RuntimeError, f"`input` is {input.dtype}, but `{name}` is {other.dtype}. Convert one with `to`.")


def check_real(input: Tensor) -> None:
    if tensor_argument(input).dtype.is_complex:
        raise error(RuntimeError, f"expected real numbers, but got {input.dtype}. Take `real` or `abs` first.")


def check_floating(*tensors: Tensor) -> None:
    for tensor in tensors:
        if not tensor_argument(tensor).dtype.is_floating_point:
            raise error(RuntimeError, f"expected real floats, but got {tensor.dtype}. Convert them with `float()`.")


def check_inexact(dtype: DType) -> None:
    if not dtypes.is_inexact(dtype):
        raise error(RuntimeError, f"expected a floating-point dtype, but got {dtype}. Convert it with `float()`.")


def widened(input: Tensor) -> Tensor:
    """16-bit floats as float32, for a composite that should round only its result."""
    dtype = dtypes.widened(input._meta.dtype)
    return input if dtype is input._meta.dtype else input.to(dtype)
