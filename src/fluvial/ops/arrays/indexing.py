"""Gathering elements by tensors of indices, by masks and by counts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes, checked_dim, checked_sizes
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import integer
from fluvial.ops.arrays.arguments import along, as_indices, counting, with_a_dimension
from fluvial.ops.arrays.searching import places_in
from fluvial.ops.forms import op, short_op, with_numpy_names
from fluvial.primitives import indexing
from fluvial.primitives.creation import copy_of, order_of
from fluvial.primitives.indexing import ensured, nonzero_places, picked, wrapped
from fluvial.primitives.methods.conversion import MemoryFormat, clone

__all__ = ["flip", "gather", "index_select", "masked_select", "repeat_interleave", "take", "take_along_dim"]


def corner(tensor: Tensor, index: Tensor, whole_dim: int | None = None) -> Tensor:
    """The part of `tensor` that `index` covers, but for one dimension."""
    sizes = [None if dim == whole_dim else size for dim, size in enumerate(index.shape, -index.ndim)]
    if tensor.ndim != index.ndim or any((size or 0) > own for size, own in zip(sizes, tensor.shape)):
        raise error(RuntimeError, f"an index of shape {list(index.shape)} does not fit within {list(tensor.shape)}.")
    is_whole = all(size in (None, own) for size, own in zip(sizes, tensor.shape))
    return tensor if is_whole else tensor[tuple(slice(size) for size in sizes)]


@short_op
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """The elements of `input` that `index` names along `dim`.

    >>> gather(flow.tensor([[1, 2], [3, 4]]), 1, flow.tensor([[1], [0]]))
    tensor([[2],
            [3]])
    """
    if sparse_grad:
        raise error(NotImplementedError, "there are no sparse tensors. Leave `sparse_grad` out.")
    (x, dim), picks = along(input, dim), with_a_dimension(as_indices(index))
    if not picks.numel() and picks.ndim != x.ndim:
        return x.flatten()[:0].clone().view(index.shape)
    result = indexing.gather(corner(x, picks, dim), picks, attributes=(dim, RuntimeError))
    return result if index.ndim else result.view(())


@short_op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices of `input` along `dim` that a vector of indices names.

    >>> index_select(flow.tensor([4, 5, 6]), 0, flow.tensor([2, 0]))
    tensor([6, 4])
    """
    x = with_a_dimension(input)
    if tensor_argument(index).ndim > 1:
        raise error(IndexError, f"`index` must be a vector, but is {list(index.shape)}. Flatten it.")
    dim = checked_dim(dim, x.ndim) - x.ndim
    shape = list(x.shape)
    shape[dim] = index.numel()
    picks = as_indices(index).view(shape[dim], *[1] * (-1 - dim)).expand(shape)
    if not input.ndim and index.numel() != 1:
        raise error(RuntimeError, f"a 0-d tensor takes exactly one index, but got {index.numel()}.")
    result = indexing.gather(x, picks, attributes=(dim, IndexError))
    return result if input.ndim else result.view(())


@method
def flip(input: Tensor, *axes: Any, dims: Sequence[int] = ()) -> Tensor:
    """A copy, in reverse order along the given dimensions.

    >>> flip(flow.arange(3), (0,))
    tensor([2, 1, 0])
    """
    ndim = tensor_argument(input).ndim
    named = [checked_dim(dim, ndim) for dim in checked_sizes(axes) + checked_sizes([dims])]
    if len(set(named)) < len(named):
        raise error(RuntimeError, f"a dimension appears more than once in {named}.")
    result = input
    for dim in named if input.ndim else ():
        result = index_select(result, dim, input.shape[dim] - 1 - counting(input, input.shape[dim]))
    if result is input:
        return clone(input)
    return result if input._meta.is_contiguous else copy_of(result, order=order_of(input._meta))


@method
def __reversed__(input: Tensor) -> Tensor:
    return flip(input, 0) if input.ndim else input


def long_indices(index: Tensor) -> Tensor:
    if tensor_argument(index).dtype is not dtypes.int64:
        raise error(RuntimeError, f"indices must be int64, but got {index.dtype}. Convert them with `long()`.")
    return index


@op
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements that `index` names, as if `input` were flat.

    >>> take(flow.tensor([[4, 5], [6, 7]]), flow.tensor([2, -1]))
    tensor([6, 7])
    """
    picks = wrapped(long_indices(index), tensor_argument(input).numel)
    return picked(input.reshape(-1), picks.reshape(-1), -1).view(index.shape)


@short_op
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both are flattened.

    >>> take_along_dim(flow.tensor([[4, 5], [6, 7]]), flow.tensor([[1]]), 1)
    tensor([[5],
            [7]])
    """
    tensor_argument(input), long_indices(indices)
    if dim is None:
        input, indices, dim = input.reshape(-1), indices.reshape(-1), 0
    if input.ndim != indices.ndim:
        raise error(RuntimeError, f"`input` has {input.ndim} dimensions, but `indices` has {indices.ndim}.")
    (x, dim), picks = along(input, dim), with_a_dimension(indices)

    def resized(shape: Sequence[int], size: int) -> list[int]:
        return [size if own == dim else other for own, other in enumerate(shape, -len(shape))]

    shape = broadcast_shapes(resized(x.shape, 1), resized(picks.shape, 1))
    picks = wrapped(picks, x.shape[dim], RuntimeError).expand(resized(shape, -1))
    result = picked(x.expand(resized(shape, -1)), picks, dim)
    return result if input.ndim else result.view(())


def check_mask(mask: Tensor) -> None:
    if tensor_argument(mask).dtype is not dtypes.bool:
        raise error(RuntimeError, f"the mask must be boolean, but is {mask.dtype}. Convert it with `bool()`.")


@op
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` holds. The two broadcast.

    >>> masked_select(flow.tensor([4, 5, 6]), flow.tensor([True, False, True]))
    tensor([4, 6])
    """
    check_mask(mask)
    shape = broadcast_shapes(tensor_argument(input).shape, mask.shape)
    return picked(input.expand(shape).reshape(-1), nonzero_places(mask.expand(shape).reshape(-1))[0], -1)


def owners(repeats: Tensor, total: int | None) -> Tensor:
    """Each index, as many times as `repeats` says. Given their `total`, it reads no values."""
    counts = as_indices(repeats)
    if counts.ndim != 1:
        raise error(RuntimeError, f"`repeats` must be a vector, but is {list(counts.shape)}.")
    if total is None:
        if counts.numel() and counts.min() < 0:
            raise error(RuntimeError, f"`repeats` cannot be negative, but has {int(counts.min())}.")
        total = int(counts.sum())
    message = f"`repeats` cannot be negative, and must add up to the size of the result, {total}."
    if total and not counts.numel():
        raise error(RuntimeError, message)
    ends = ensured(counts.cumsum(0), (counts >= 0) & (counts <= total) & (counts.sum() == total), RuntimeError, message)
    return places_in(ends, counting(counts, total), right=True)


@method
@with_numpy_names
def repeat_interleave(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each slice along `dim`, or each element. Given only counts, it repeats their indices.

    With a tensor of counts, `output_size` saves reading them, so that the call can be batched and replayed.

    >>> repeat_interleave(flow.tensor([4, 5]), flow.tensor([1, 2]))
    tensor([4, 5, 5])
    """
    tensor_argument(input)
    total = None if output_size is None else integer(output_size, "output_size")
    if repeats is None:
        if dim is not None:
            raise error(TypeError, "`dim` needs `repeats`.")
        return owners(input, total).to(input.dtype)
    x, dim = along(input.reshape(-1), 0) if dim is None else along(input, dim)
    shape = list(x.shape)
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or repeats.numel() not in (1, shape[dim]):
            raise error(RuntimeError, f"expected 1 or {shape[dim]} counts, but `repeats` is {list(repeats.shape)}.")
        return index_select(x, dim, owners(repeats.expand(shape[dim]), total))
    times = integer(repeats, "repeats")
    shape[dim] *= times
    if times < 0 or total not in (None, shape[dim]):
        raise error(RuntimeError, f"{times} repeats of {x.shape[dim]} slices cannot give `output_size={total}`.")
    spread = x.unsqueeze(dim).expand([times if own == dim else -1 for own in range(-x.ndim - 1, 0)])
    return clone(spread, memory_format=MemoryFormat.contiguous_format).view(shape)
