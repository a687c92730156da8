"""Copies with the elements repeated, shifted, turned, or laid along a diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim, checked_sizes
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ops.arguments import integer, integers
from fluvial.ops.arrays.indexing import flip
from fluvial.ops.arrays.shapes import cat, repeat
from fluvial.ops.forms import op
from fluvial.primitives import diagonals
from fluvial.primitives.creation import CONTIGUOUS, copy_of

__all__ = ["diag", "diagflat", "fliplr", "flipud", "roll", "rot90", "tile"]


@method
def tile(input: Tensor, *counts: Any, dims: Sequence[int] = ()) -> Tensor:
    """`repeat`, where missing counts for the first dimensions are 1.

    >>> tile(flow.tensor([[1, 2]]), (2,))
    tensor([[1, 2, 1, 2]])
    """
    times = checked_sizes(counts) + checked_sizes([dims])
    return repeat(input, (1,) * (tensor_argument(input).ndim - len(times)) + times)


@method
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = ()) -> Tensor:
    """Shift the elements round along `dims`, or as if `input` were flat.

    >>> roll(flow.arange(4), 1)
    tensor([3, 0, 1, 2])
    """
    shape, steps = tensor_argument(input).shape, integers(shifts, "shifts")
    named = () if dims is None else integers(dims, "dims")
    if len(steps) != max(len(named), 1):
        raise error(RuntimeError, f"expected a shift for each dimension, but got {steps} for {named}.")
    result = input if named else input.reshape(-1)
    for step, dim in zip(steps, named or (0,)):
        size = result.size(dim)
        moved = step % size if size else 0
        result = cat(result.split([size - moved, moved], dim)[::-1], dim)
    return result.view(shape)


def _check_ndim(input: Tensor, least: int) -> None:
    if tensor_argument(input).ndim < least:
        raise error(RuntimeError, f"expected at least {least} dimensions, but got {list(input.shape)}.")


@method
def fliplr(input: Tensor) -> Tensor:
    """`flip` along the second dimension.

    >>> fliplr(flow.tensor([[1, 2]]))
    tensor([[2, 1]])
    """
    _check_ndim(input, 2)
    return flip(input, 1)


@method
def flipud(input: Tensor) -> Tensor:
    """`flip` along the first dimension.

    >>> flipud(flow.tensor([1, 2]))
    tensor([2, 1])
    """
    _check_ndim(input, 1)
    return flip(input, 0)


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turn `k` quarters, from the first of `dims` towards the second.

    >>> rot90(flow.tensor([[1, 2], [3, 4]]))
    tensor([[2, 4],
            [1, 3]])
    """
    _check_ndim(input, 2)
    plane, turns = integers(dims, "dims"), integer(k, "k") % 4
    if len(plane) != 2 or len({checked_dim(dim, input.ndim) for dim in plane}) != 2:
        raise error(RuntimeError, f"`dims` must name two different ones of {input.ndim} dimensions, but got {dims}.")
    if turns % 2:
        return flip(input, plane[turns == 1]).transpose(*plane)
    return flip(input, plane) if turns else copy_of(input, order=CONTIGUOUS)


@op
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's diagonal, or the square matrix that has a vector as its diagonal.

    >>> diag(flow.tensor([1, 2]))
    tensor([[1, 0],
            [0, 2]])
    """
    ndim, offset = tensor_argument(input).ndim, integer(diagonal, "diagonal")
    if ndim not in (1, 2):
        raise error(RuntimeError, f"expected a vector or a matrix, but got {list(input.shape)}.")
    if ndim == 2:
        return copy_of(diagonals.diagonal(input, attributes=(offset,)))
    size = len(input) + abs(offset)
    return diagonals.on_diagonal(input, size, size, offset).contiguous()


@method
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The square matrix that has all the elements of `input` as its diagonal.

    >>> diagflat(flow.tensor([[7]]), 1)
    tensor([[0, 7],
            [0, 0]])
    """
    tensor_argument(input)
    return diag(input.reshape(-1), offset)
