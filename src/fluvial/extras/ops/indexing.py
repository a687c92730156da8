"""Gathering and scattering in TensorFlow's manner, and slices as lists of bounds."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import TypeAlias

from fluvial import ops
from fluvial.core.errors import error
from fluvial.core.meta import checked_dim, checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.ops.arguments import integer
from fluvial.primitives.indexing import checked

__all__ = [
    "batch_gather", "gather", "gather_nd", "one_hot", "scatter_nd", "slice", "slice_update", "tensor_scatter_nd_add",
    "tensor_scatter_nd_update",
]  # fmt: skip

Bounds: TypeAlias = Sequence[Sequence[int | None]]  # a start, a stop and a step for each leading dimension


def as_long(indices: Tensor, name: str) -> Tensor:
    if dtypes.is_inexact(tensor_argument(indices).dtype) or indices.dtype is dtypes.bool:
        raise error(RuntimeError, f"`{name}` must hold integers, but is {indices.dtype}. Convert it with `long()`.")
    return indices.long()


def _as_rows(params: Tensor, indices: Tensor) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """`params` with the addressed dimensions as one, the number of each addressed row, and the shape of those rows."""
    shape, indices = tensor_argument(params).shape, as_long(indices, "indices")
    if not indices.ndim or not 0 < indices.shape[-1] <= len(shape):
        raise error(
            RuntimeError,
            f"for a tensor of {list(shape)}, the indices must be [..., 1 to {len(shape)}], not {list(indices.shape)}.",
        )
    first, *others = (checked(column, size) for column, size in zip(indices.unbind(-1), shape))
    for column, size in zip(others, shape[1:]):
        first = first * size + column
    depth = indices.shape[-1]
    return params.flatten(0, depth - 1), first.flatten(), (*indices.shape[:-1], *shape[depth:])


def _placed(params: Tensor, indices: Tensor, updates: Tensor, adds: bool) -> Tensor:
    table, rows, shape = _as_rows(params, indices)
    if tensor_argument(updates).shape != shape or updates.dtype is not params.dtype:
        raise error(
            RuntimeError,
            f"expected updates of {params.dtype} {list(shape)}, not {updates.dtype} {list(updates.shape)}.",
        )
    place = table.index_add if adds else table.index_copy
    return place(0, rows, updates.reshape(len(rows), *table.shape[1:])).reshape(params.shape)


def gather_nd(params: Tensor, indices: Tensor) -> Tensor:
    """The parts of `params` that the rows of `indices` address, each by its first coordinates.

    >>> gather_nd(flow.tensor([[1, 2], [3, 4]]), flow.tensor([[1, 0]]))
    tensor([3])
    """
    table, rows, shape = _as_rows(params, indices)
    return table.index_select(0, rows).reshape(shape)


def scatter_nd(index: Tensor, update: Tensor, shape: Sequence[int]) -> Tensor:
    """Zeros of `shape`, plus `update` at the places that `gather_nd` would read.

    >>> scatter_nd(flow.tensor([[1], [1]]), flow.tensor([2, 3]), [3])
    tensor([0, 5, 0])
    """
    return _placed(update.new_zeros(checked_sizes([shape])), index, update, adds=True)


def tensor_scatter_nd_add(params: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """`params`, plus `updates` at the places that `gather_nd` would read.

    >>> tensor_scatter_nd_add(flow.tensor([1, 2, 3]), flow.tensor([[1]]), flow.tensor([9]))
    tensor([ 1, 11,  3])
    """
    return _placed(params, indices, updates, adds=True)


def tensor_scatter_nd_update(params: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """`params`, with `updates` at the places that `gather_nd` would read. Of several for one place, the last stays.

    >>> tensor_scatter_nd_update(flow.tensor([1, 2, 3]), flow.tensor([[1]]), flow.tensor([9]))
    tensor([1, 9, 3])
    """
    return _placed(params, indices, updates, adds=False)


def gather(params: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0) -> Tensor:
    """NumPy's `take`, separately for each index of the first `batch_dims` dimensions. `axis` defaults to the next.

    >>> gather(flow.tensor([5, 6, 7]), flow.tensor([2, 0]))
    tensor([7, 5])
    """
    shape, indices = tensor_argument(params).shape, as_long(indices, "indices")
    axis = checked_dim(batch_dims if axis is None else axis, len(shape))
    if (
        not shape
        or not 0 <= integer(batch_dims, "batch_dims") <= axis
        or indices.shape[:batch_dims] != shape[:batch_dims]
    ):
        raise error(
            RuntimeError,
            f"a tensor of {list(shape)} and indices of {list(indices.shape)} must share their first {batch_dims}"
            f" dimensions, and axis {axis} must come after those.",
        )
    own, after = indices.shape[batch_dims:], shape[axis + 1 :]
    lined_up = *shape[:batch_dims], *[1] * (axis - batch_dims), math.prod(own), *[1] * len(after)
    picks = checked(indices, shape[axis]).reshape(lined_up).expand(*shape[:axis], -1, *after)
    return params.gather(axis, picks).reshape((*shape[:axis], *own, *after))


def batch_gather(input: Tensor, indices: Tensor) -> Tensor:
    """`gather` along the last dimension of `indices`, whose other dimensions are a batch.

    >>> batch_gather(flow.tensor([[1, 2, 3], [4, 5, 6]]), flow.tensor([[2], [0]])).tolist()
    [[3], [4]]
    """
    return gather(input, indices, batch_dims=tensor_argument(indices).ndim - 1)


def one_hot(
    indices: Tensor, depth: int, on_value: float = 1, off_value: float = 0, axis: int = -1, dtype: DType | None = None
) -> Tensor:
    """`nn.functional.one_hot`, with the classes along `axis` of the result.

    >>> one_hot(flow.tensor([1]), 3, on_value=5)
    tensor([[0, 5, 0]])
    """
    is_on = F.one_hot(as_long(indices, "indices"), depth).bool().movedim(-1, axis)
    if dtype is None:
        return ops.where(is_on, on_value, off_value)
    return ops.where(is_on, is_on.new_full((), on_value, dtype=dtype), is_on.new_full((), off_value, dtype=dtype))


def _ascending(input: Tensor, slice_tup_list: Bounds) -> tuple[Tensor, list[int]]:
    """The view of those elements, in ascending order, and the dimensions whose steps ask for the opposite."""
    if not isinstance(slice_tup_list, tuple | list) or not all(
        isinstance(bounds, tuple | list) and len(bounds) == 3 for bounds in slice_tup_list
    ):
        raise error(ValueError, f"expected a (start, stop, step) for each dimension, but got {slice_tup_list!r}.")
    slices = [builtins.slice(*(x if x is None else integer(x, "slice_tup_list") for x in b)) for b in slice_tup_list]
    descending = [dim for dim, each in enumerate(slices[: tensor_argument(input).ndim]) if (each.step or 1) < 0]
    for dim in descending:
        places = range(input.shape[dim])[slices[dim]]
        slices[dim] = builtins.slice(places[-1], places[0] + 1, -places.step) if places else builtins.slice(0)
    return input[tuple(slices)], descending


def slice(input: Tensor, slice_tup_list: Bounds) -> Tensor:
    """The view with a `(start, stop, step)` for each leading dimension, any of which may be None.

    With a negative step, it is a copy.

    >>> slice(flow.arange(4), [(1, 4, 2)])
    tensor([1, 3])
    """
    view, descending = _ascending(input, slice_tup_list)
    return view.flip(descending) if descending else view


def slice_update(input: Tensor, update: Tensor, slice_tup_list: Bounds) -> Tensor:
    """Write `update` to that `slice` of `input`, in place, and return `input`.

    >>> slice_update(flow.arange(4), flow.tensor([8, 9]), [(1, 4, 2)])
    tensor([0, 8, 2, 9])
    """
    tensor_argument(update)
    view, descending = _ascending(input, slice_tup_list)
    view.copy_(update.expand(view.shape).flip(descending) if descending else update)
    return input
