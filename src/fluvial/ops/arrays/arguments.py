"""Checks and conversions of the arguments that many of these ops take."""

from __future__ import annotations

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.creation import shaped_like
from fluvial.primitives.creation import flat_indices

_MOST_EMPTY_PARTS = 1 << 20


def check_parts(count: int, length: int) -> None:
    if not 0 < count <= max(length, _MOST_EMPTY_PARTS):
        raise error(RuntimeError, f"a dimension of size {length} cannot be cut into {count} parts.")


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
