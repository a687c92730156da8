"""Grids, combinations and lists of coordinates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from fluvial.core.errors import error
from fluvial.core.host import share_array
from fluvial.core.level import constant_beside
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import check_tensors, flag, integer, integers
from fluvial.ops.arrays.arguments import counting
from fluvial.ops.arrays.indexing import owners, take
from fluvial.ops.arrays.searching import unraveled
from fluvial.ops.arrays.shapes import stack
from fluvial.ops.creation import Options, empty, made
from fluvial.primitives.indexing import picked, wrapped

__all__ = ["cartesian_prod", "combinations", "meshgrid", "tril_indices", "triu_indices", "unravel_index"]


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views of the vectors, each along its own dimension of a grid. With `indexing="xy"`, the first two swap.

    >>> meshgrid(flow.arange(2), flow.arange(3), indexing="ij")[0]
    tensor([[0, 0, 0],
            [1, 1, 1]])
    """
    vectors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    check_tensors(vectors)
    if indexing not in (None, "ij", "xy"):
        raise error(RuntimeError, f"`indexing` must be 'ij' or 'xy', but got {indexing!r}.")
    if any(x.ndim > 1 for x in vectors) or len({(x.dtype, x.device) for x in vectors}) > 1:
        raise error(RuntimeError, f"expected vectors of one dtype and device, but got {[x._meta for x in vectors]}.")
    dims = list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    shape = [vectors[dim].numel() for dim in dims]
    return tuple(x.view(x.numel(), *[1] * (len(dims) - 1 - dim)).expand(shape) for x, dim in zip(vectors, dims))


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from every vector.

    >>> cartesian_prod(flow.tensor([1, 2]), flow.tensor([3]))
    tensor([[1, 3],
            [2, 3]])
    """
    check_tensors(tensors)
    if any(x.ndim != 1 for x in tensors):
        raise error(RuntimeError, f"expected vectors, but got {[list(x.shape) for x in tensors]}.")
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(*tensors), -1).flatten(0, -2)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector.

    >>> combinations(flow.tensor([1, 2, 3])).tolist()
    [[1, 2], [1, 3], [2, 3]]
    """
    shape, r = tensor_argument(input).shape, integer(r, "r")
    if len(shape) != 1 or r < 0:
        raise error(RuntimeError, f"expected a vector, and an `r` that is not negative, but got {list(shape)} and {r}.")
    if not r:
        return input.new_empty(0)
    repeats = flag(with_replacement, "with_replacement")
    count = math.comb(shape[0] + (r - 1) * repeats, r)
    picks = empty((count, r), dtype=dtypes.int64, device="cpu")  # refuses a count that is too large
    if count:
        choices = itertools.combinations_with_replacement if repeats else itertools.combinations
        picks = share_array(np.fromiter(itertools.chain.from_iterable(choices(range(shape[0]), r)), np.int64))
    return take(input, constant_beside(picks.view(count, r).to(input.device), input))


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For indices into a flattened tensor of `shape`, their coordinates along each dimension.

    >>> unravel_index(flow.tensor([1, 5]), (2, 3))
    (tensor([0, 1]), tensor([1, 2]))
    """
    if tensor_argument(indices).dtype._kind is not Kind.INTEGER:
        raise error(TypeError, f"indices must be integers, but got {indices.dtype}. Convert them with `long()`.")
    sizes = integers(shape, "shape")
    if min(sizes, default=0) < 0 or math.prod(sizes) >= 2**63:
        raise error(ValueError, f"no tensor has the shape {list(sizes)}.")
    return tuple(unraveled(wrapped(indices, math.prod(sizes)), sizes))


def _under_diagonal(rows: int, columns: int, offset: int) -> int:
    """How many elements lie on or below the diagonal at `offset`."""

    def triangle(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    return triangle(rows + offset) - triangle(offset) - triangle(rows + offset - columns) + triangle(offset - columns)


def _triangle(row: int, col: int, offset: int, is_lower: bool, options: Options) -> Tensor:
    rows, columns, offset = integer(row, "row"), integer(col, "col"), integer(offset, "offset")
    if min(rows, columns) < 0:
        raise error(RuntimeError, f"sizes cannot be negative, but got {rows} and {columns}.")
    offset = min(max(offset, -rows), columns)
    count = _under_diagonal(rows, columns, offset - (not is_lower))
    count = count if is_lower else rows * columns - count
    # Only the rows that have elements are listed.
    first = max(-offset, 0) if is_lower else 0
    listed = min(rows - first if is_lower else min(rows, columns - offset), count)

    def make(like: Tensor, dtype: DType) -> Tensor:
        edges = (counting(like, listed) + (first + offset + is_lower)).clamp(0, columns)
        lengths = edges if is_lower else columns - edges
        row_of = owners(lengths, count)
        shifts = (edges if is_lower else columns) - lengths.cumsum(0)
        return stack([row_of + first, counting(like, count) + picked(shifts, row_of, -1)]).to(dtype)

    return made(make, (2, count), dtypes.int64, options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, then the columns, of the elements that `tril` keeps.

    >>> tril_indices(2, 2)
    tensor([[0, 1, 1],
            [0, 0, 1]])
    """
    return _triangle(row, col, offset, True, options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, then the columns, of the elements that `triu` keeps.

    >>> triu_indices(2, 2)
    tensor([[0, 0, 1],
            [0, 1, 1]])
    """
    return _triangle(row, col, offset, False, options)
