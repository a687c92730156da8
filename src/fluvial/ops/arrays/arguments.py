"""Checks and conversions of the arguments that many of these ops take."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.creation import shaped_like
from fluvial.primitives.creation import flat_indices

_MOST_EMPTY_PARTS = 1 << 20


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


def real_number(value: Any, name: str) -> float:
    if isinstance(value, Tensor) and not value.ndim:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise error(TypeError, f"`{name}` must be a real number, but got {value!r}.")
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


def check_parts(count: int, length: int) -> None:
    if not 0 < count <= max(length, _MOST_EMPTY_PARTS):
        raise error(RuntimeError, f"a dimension of size {length} cannot be cut into {count} parts.")


def check_same_dtype(input: Tensor, other: Tensor, name: str) -> None:
    if tensor_argument(input).dtype is not tensor_argument(other).dtype:
        raise error(RuntimeError, f"`input` is {input.dtype}, but `{name}` is {other.dtype}. Convert one with `to`.")


def as_indices(index: Tensor) -> Tensor:
    if tensor_argument(index).dtype not in (dtypes.int64, dtypes.int32) and index.numel():
        raise error(RuntimeError, f"indices must be int64 or int32, but got {index.dtype}. Convert them with `long()`.")
    return index if index._meta.dtype is dtypes.int64 else index.to(dtypes.int64)


def with_a_dimension(tensor: Tensor) -> Tensor:
    return tensor if tensor_argument(tensor).ndim else tensor.unsqueeze(0)


def along(input: Tensor, dim: int) -> tuple[Tensor, int]:
    """`input` with a dimension at least, and `dim` counted from the back."""
    x = with_a_dimension(input)
    return x, checked_dim(dim, x._meta.ndim) - x._meta.ndim


def counting(like: Tensor, count: int) -> Tensor:
    """`arange(count)`, on the device or placement of `like`."""
    return flat_indices(shaped_like(like, (count,)))
