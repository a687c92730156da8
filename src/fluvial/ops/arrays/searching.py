"""Finding elements: by their place in a sorted sequence, by not being zero, or by being distinct."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

import numpy as np

from fluvial.core.errors import error
from fluvial.core.host import read, share_array
from fluvial.core.level import constant_beside
from fluvial.core.meta import checked_dim
from fluvial.core.promotion import common_dtype
from fluvial.core.tensor import Tensor, method, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import flag, integer
from fluvial.ops.arrays.arguments import as_indices, counting
from fluvial.ops.arrays.reductions import Dims
from fluvial.ops.arrays.shapes import cat, stack
from fluvial.ops.forms import with_numpy_names, with_out
from fluvial.primitives.indexing import gather, nonzero_places, picked, scattered
from fluvial.primitives.joining import embed
from fluvial.primitives.logic import choose
from fluvial.primitives.sorting import check_ordered, search, sorting_order

__all__ = [
    "argwhere", "bucketize", "count_nonzero", "isin", "nonzero", "nonzero_static", "searchsorted", "unique",
    "unique_consecutive",
]  # fmt: skip


def _comparable(first: Tensor | complex, second: Tensor | complex) -> tuple[Tensor, Tensor]:
    """Both as tensors, of a dtype that kernels can compare, with the values that promotion gives them."""
    a, b = operand(first), operand(second)
    like, dtype = b if a._meta.is_number else a, common_dtype([a._meta, b._meta])
    if like._meta.is_number:
        raise error(TypeError, "expected a tensor, but got two numbers.")
    if not dtypes.is_inexact(dtype) and (a._meta.is_number or b._meta.is_number or dtype is dtypes.bool):
        dtype = dtypes.int64  # a number must not wrap around
    a, b = (like.new_empty((), dtype=dtype).copy_(x) if x._meta.is_number else x.detach().to(dtype) for x in (a, b))
    check_ordered(a._meta)
    return a.to(dtypes.widened(dtype)), b.to(dtypes.widened(dtype))


def places_in(sequence: Tensor, values: Tensor, right: bool) -> Tensor:
    """`search`, where one vector may also serve values of any shape."""
    rows = values if sequence.ndim > 1 else values.reshape(-1)
    return search(sequence, rows, attributes=(right,)).view(values.shape)


@with_out
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in its row of `sorted_sequence`: before its equals, or with `right` after them.

    >>> searchsorted(flow.tensor([1, 3, 5]), flow.tensor([3, 6]), side="right")
    tensor([2, 3])
    """
    shape, right = tensor_argument(sorted_sequence).shape, flag(right, "right")
    if side not in (None, "left", "right") or (right and side == "left"):
        raise error(RuntimeError, f"`side` must be 'left' or 'right', and agree with `right`, but got {side!r}.")
    sequence, values = _comparable(sorted_sequence, input)
    if not shape or (len(shape) > 1 and shape[:-1] != values.shape[:-1]):
        raise error(
            RuntimeError,
            f"the sequence must be a vector, or match the values in all but the last dimension, but they are"
            f" {list(shape)} and {list(values.shape)}.",
        )
    if sorter is not None:
        if tensor_argument(sorter).shape != shape:
            raise error(RuntimeError, f"`sorter` is {list(sorter.shape)}, but the sequence is {list(shape)}.")
        sequence = gather(sequence, as_indices(sorter), attributes=(-1, RuntimeError))
    places = places_in(sequence, values, right or side == "right")
    return places.to(dtypes.int32) if flag(out_int32, "out_int32") else places


@with_out
def bucketize(input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket of each value. A bucket includes its upper boundary, or with `right` its lower one.

    >>> bucketize(flow.tensor([0.5, 1.0, 7.0]), flow.tensor([1.0, 2.0]))
    tensor([0, 0, 2])
    """
    if tensor_argument(boundaries).ndim != 1:
        raise error(RuntimeError, f"`boundaries` must be a vector, but is {list(boundaries.shape)}.")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@with_out
def isin(
    elements: Tensor | float, test_elements: Tensor | float, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Which of `elements` equal one of `test_elements`. Repeats cost nothing, so `assume_unique` changes nothing.

    >>> isin(flow.tensor([1, 2, 3]), flow.tensor([3, 1]))
    tensor([ True, False,  True])
    """
    flag(assume_unique, "assume_unique")
    if dtypes.bool in (operand(elements).dtype, operand(test_elements).dtype):
        raise error(RuntimeError, "booleans are not supported. Convert them with `long()`.")
    values, tests = _comparable(elements, test_elements)
    flat, tests = values.reshape(-1), tests.reshape(-1)
    if tests.numel():
        tests = picked(tests, sorting_order(tests, -1), -1)
        searchable = choose(tests != tests, math.inf, tests) if tests.dtype.is_floating_point else tests
        found = picked(tests, places_in(searchable[:-1], flat, False), -1) == flat
    else:
        found = flat.new_zeros(flat.shape, dtype=dtypes.bool)
    return (~found if flag(invert, "invert") else found).view(values.shape)


@method
@with_numpy_names
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements along `dim` are not zero.

    >>> count_nonzero(flow.tensor([0, 2, 3]))
    tensor(2)
    """
    tensor_argument(input)
    return input.bool().sum(dim)


@method
def argwhere(input: Tensor) -> Tensor:
    """The indices of the elements that are not zero, a row for each.

    >>> argwhere(flow.tensor([[0, 2], [3, 0]]))
    tensor([[0, 1],
            [1, 0]])
    """
    tensor_argument(input)
    return nonzero_places(input).t()


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@with_out
@method
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """`argwhere`, or with `as_tuple` its columns, which can index `input`.

    >>> nonzero(flow.tensor([0, 2, 3]), as_tuple=True)
    (tensor([1, 2]),)
    """
    if flag(as_tuple, "as_tuple"):
        return argwhere(input if tensor_argument(input).ndim else input.unsqueeze(0)).unbind(1)
    return argwhere(input)


def unraveled(flat: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    return [flat // max(math.prod(shape[dim + 1 :]), 1) % max(size, 1) for dim, size in enumerate(shape)]


@with_out
@method
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`argwhere`, cut or padded to `size` rows. It reads no values, so it can be batched and replayed.

    >>> nonzero_static(flow.tensor([0, 2, 0]), size=2)
    tensor([[ 1],
            [-1]])
    """
    shape, size, fill_value = tensor_argument(input).shape, integer(size, "size"), integer(fill_value, "fill_value")
    if not shape:
        return input.new_empty((size, 0), dtype=dtypes.int64)
    flat = places_in(input.bool().reshape(-1).cumsum(0), counting(input, size), right=True)
    return choose(flat.unsqueeze(1) < input.numel(), stack(unraveled(flat, shape), 1), fill_value)


def _as_rows(input: Tensor, dim: int | None) -> Tensor:
    """The things to compare, one in each row."""
    meta = tensor_argument(input)
    if dim is None:
        return input.detach().reshape(-1, 1)
    if not meta.ndim:
        raise error(IndexError, f"dimension {dim} was named, but the tensor has no dimensions.")
    dim = checked_dim(dim, meta.ndim)
    others = meta.shape[:dim] + meta.shape[dim + 1 :]
    if 0 in others:
        raise error(RuntimeError, f"the slices of a tensor of shape {list(meta.shape)} along dim={dim} are empty.")
    return input.detach().movedim(dim, 0).reshape(meta.shape[dim], math.prod(others))


def _runs(input: Tensor, dim: int | None, is_sorted: bool, return_inverse: bool, return_counts: bool) -> Any:
    """One element or slice from each run of equal ones."""
    rows, order = _as_rows(input, dim), None
    length = len(rows)
    if is_sorted:
        check_ordered(rows._meta)
        if rows.shape[1] == 1:
            order = sorting_order(rows.squeeze(1), -1)
        else:
            columns = read(rows.to(dtypes.widened(rows.dtype))).T
            order = constant_beside(share_array(np.lexsort(columns[::-1])), input)
        rows = rows.index_select(0, order)
    repeats = (rows[1:] == rows[:-1]).all(1)
    is_first = ~embed(repeats, attributes=(-1, min(length, 1), 1, length))
    firsts = nonzero_places(is_first)[0]
    kept = firsts if order is None else order[firsts]
    results = [input.reshape(-1)[kept] if dim is None else input.index_select(dim, kept)]
    if flag(return_inverse, "return_inverse"):
        runs = is_first.cumsum(0) - 1
        inverse = runs if order is None else scattered(runs, order, -1, (length,))
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if flag(return_counts, "return_counts"):
        results.append(cat([firsts, firsts.new_full((1,), length)])[1:] - firsts)
    return tuple(results) if len(results) > 1 else results[0]


@method
@with_numpy_names
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Tensor | Any:
    """The distinct elements, or slices along `dim`, always in order. On request, where each went, and their counts.

    >>> unique(flow.tensor([3, 1, 3]), return_inverse=True, return_counts=True)
    (tensor([1, 3]), tensor([1, 0, 1]), tensor([1, 2]))
    """
    flag(sorted, "sorted")
    return _runs(input, dim, True, return_inverse, return_counts)


@method
@with_numpy_names
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Tensor | Any:
    """`unique`, but it merges only neighbours, and sorts nothing.

    >>> unique_consecutive(flow.tensor([3, 3, 1, 3]), return_counts=True)
    (tensor([3, 1, 3]), tensor([2, 1, 1]))
    """
    return _runs(input, dim, False, return_inverse, return_counts)
