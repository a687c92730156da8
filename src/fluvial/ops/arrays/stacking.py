"""Joining and cutting tensors as NumPy does."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from fluvial.core import meta
from fluvial.core.errors import error
from fluvial.core.meta import Size
from fluvial.core.promotion import common_dtype
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import check_tensors, integer, integers
from fluvial.ops.arrays.arguments import check_parts
from fluvial.ops.arrays.shapes import cat, split
from fluvial.ops.creation import empty
from fluvial.ops.forms import synonym, with_numpy_names, with_out
from fluvial.primitives.joining import embed

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "block_diag", "broadcast_shapes", "broadcast_tensors", "column_stack",
    "dsplit", "dstack", "hsplit", "hstack", "row_stack", "tensor_split", "vsplit", "vstack",
]  # fmt: skip


def _for_each(tensors: tuple[Any, ...], function: Callable[[Tensor], Tensor]) -> Any:
    """One tensor gives one. Several, or a sequence of them, give a tuple."""
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return function(tensors[0])
    listed = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    for tensor in listed:
        tensor_argument(tensor)
    return tuple(map(function, listed))


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, or a view of it with one dimension.

    >>> atleast_1d(flow.tensor(1))
    tensor([1])
    """
    return _for_each(tensors, lambda x: x if x.ndim else x.view(1))


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, or a view of it as one row.

    >>> atleast_2d(flow.tensor([1, 2]))
    tensor([[1, 2]])
    """
    return _for_each(tensors, lambda x: x if x.ndim > 1 else x.view(1, x.numel()))


def atleast_3d(*tensors: Any) -> Any:
    """Each tensor, or a view of it as a matrix with a third dimension of size 1.

    >>> atleast_3d(flow.zeros(2)).shape
    fluvial.Size([1, 2, 1])
    """
    return _for_each(tensors, lambda x: x if x.ndim > 2 else atleast_2d(x).unsqueeze(2))


@with_out
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, and other tensors along their second dimension.

    >>> hstack([flow.tensor([1, 2]), flow.tensor(3)])
    tensor([1, 2, 3])
    """
    check_tensors(tensors)
    return cat(atleast_1d(tensors), int(tensors[0].ndim > 1))


@with_out
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their first dimension. A vector is a row.

    >>> vstack([flow.zeros(2), flow.zeros(3, 2)]).shape
    fluvial.Size([4, 2])
    """
    check_tensors(tensors)
    return cat(atleast_2d(tensors))


row_stack = synonym(vstack, "row_stack")


@with_out
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their third dimension, after `atleast_3d`.

    >>> dstack([flow.tensor([1, 2]), flow.tensor([3, 4])])[0, 0]
    tensor([1, 3])
    """
    check_tensors(tensors)
    return cat(atleast_3d(tensors), 2)


@with_out
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their second dimension. A vector is a column.

    >>> column_stack([flow.zeros(3), flow.zeros(3, 2)]).shape
    fluvial.Size([3, 3])
    """
    check_tensors(tensors)
    return cat([x if x.ndim > 1 else x.view(x.numel(), 1) for x in tensors], 1)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix of zeros, with the given matrices along its diagonal.

    >>> block_diag(flow.tensor([1, 2]), flow.tensor(3))
    tensor([[1, 2, 0],
            [0, 0, 3]])
    """
    if not tensors:
        return empty(1, 0)
    check_tensors(tensors)
    if any(x.ndim > 2 for x in tensors):
        raise error(RuntimeError, f"expected at most 2 dimensions, but got {[list(x.shape) for x in tensors]}.")
    dtype = common_dtype([x._meta for x in tensors])
    blocks = [atleast_2d(x.to(dtype)) for x in tensors]
    *starts, width = itertools.accumulate((block.shape[1] for block in blocks), initial=0)
    return cat([embed(block, attributes=(-1, start, 1, width)) for block, start in zip(blocks, starts)])


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that all of `shapes` broadcast to.

    >>> broadcast_shapes((2, 1), 3)
    fluvial.Size([2, 3])
    """
    given = [integers(shape, "shapes") for shape in shapes]
    if any(size < 0 for shape in given for size in shape):
        raise error(RuntimeError, f"sizes cannot be negative, but got {given}.")
    return Size(meta.broadcast_shapes(*given))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, all of one shape.

    >>> broadcast_tensors(flow.tensor(1), flow.arange(2))
    (tensor([1, 1]), tensor([0, 1]))
    """
    shape = meta.broadcast_shapes(*(tensor_argument(x).shape for x in tensors))
    return tuple(x if x.shape == shape else x.expand(shape) for x in tensors)


def _cuts(*given: Any) -> Any:
    """The one argument that says where to cut, under whichever name it came."""
    named = [value for value in given if value is not None]
    if len(named) != 1:
        raise error(TypeError, "expected either a number of sections or a list of indices.")
    if not isinstance(cuts := named[0], Tensor):
        return integers(cuts, "indices") if isinstance(cuts, tuple | list) else integer(cuts, "sections")
    if cuts.dtype is not dtypes.int64 or cuts.ndim > 1:
        raise error(RuntimeError, f"a tensor of sections or indices must be 0-d or 1-d int64, but got {cuts._meta}.")
    return cuts.tolist()


@method
@with_numpy_names
def tensor_split(
    input: Tensor,
    indices_or_sections: int | Sequence[int] | Tensor | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
    tensor_indices_or_sections: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Cut into so many views of nearly equal size, the larger ones first, or cut at the listed indices.

    >>> tensor_split(flow.arange(4), 3)
    (tensor([0, 1]), tensor([2]), tensor([3]))
    """
    cuts = _cuts(indices_or_sections, sections, indices, tensor_indices_or_sections)
    if not tensor_argument(input).ndim:
        raise error(RuntimeError, "a 0-d tensor cannot be split. Use `reshape(1)` first.")
    length = input.size(integer(dim, "dim"))
    if isinstance(cuts, int):
        check_parts(cuts, length)
        size, larger = divmod(length, cuts)
        return split(input, [size + 1] * larger + [size] * (cuts - larger), dim)
    ranges = [range(length)[start:stop] for start, stop in itertools.pairwise([0, *cuts, length])]
    if sum(map(len, ranges)) == length:
        return split(input, list(map(len, ranges)), dim)
    return tuple(input.narrow(dim, part.start, len(part)) for part in ranges)  # they overlap


def _split_evenly(input: Tensor, dim: int, *given: Any) -> tuple[Tensor, ...]:
    cuts = _cuts(*given)
    if input.ndim <= dim:
        raise error(RuntimeError, f"expected at least {dim + 1} dimensions, but got {list(input.shape)}.")
    if isinstance(cuts, int) and (cuts <= 0 or input.shape[dim] % cuts):
        raise error(RuntimeError, f"a dimension of size {input.shape[dim]} has no {cuts} equal parts.")
    return tensor_split(input, cuts, dim)


@method
def hsplit(
    input: Tensor, sections: int | Sequence[int] | None = None, *, indices: Sequence[int] | None = None
) -> tuple[Tensor, ...]:
    """`tensor_split` along the dimension that `hstack` joins. Sections must be equal.

    >>> hsplit(flow.arange(4), 2)
    (tensor([0, 1]), tensor([2, 3]))
    """
    return _split_evenly(input, int(tensor_argument(input).ndim > 1), sections, indices)


@method
def vsplit(
    input: Tensor, sections: int | Sequence[int] | None = None, *, indices: Sequence[int] | None = None
) -> tuple[Tensor, ...]:
    """`tensor_split` along the first of two or more dimensions. Sections must be equal.

    >>> vsplit(flow.zeros(4, 3), [1])[1].shape
    fluvial.Size([3, 3])
    """
    if tensor_argument(input).ndim < 2:
        raise error(RuntimeError, f"expected at least 2 dimensions, but got {list(input.shape)}.")
    return _split_evenly(input, 0, sections, indices)


@method
def dsplit(
    input: Tensor, sections: int | Sequence[int] | None = None, *, indices: Sequence[int] | None = None
) -> tuple[Tensor, ...]:
    """`tensor_split` along the third dimension. Sections must be equal.

    >>> dsplit(flow.zeros(1, 1, 4), 2)[0].shape
    fluvial.Size([1, 1, 2])
    """
    tensor_argument(input)
    return _split_evenly(input, 2, sections, indices)
