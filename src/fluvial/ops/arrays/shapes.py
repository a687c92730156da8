"""Joining, cutting and rearranging tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim, checked_sizes
from fluvial.core.promotion import promote_types
from fluvial.core.shortcuts import shortcut
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ops.arguments import check_tensors, integer
from fluvial.ops.arrays.arguments import check_parts
from fluvial.ops.forms import synonym, with_numpy_names, with_out
from fluvial.primitives import joining
from fluvial.primitives.methods.conversion import MemoryFormat, clone
from fluvial.primitives.methods.views import (
    detach,
    flatten,
    narrow,
    permute,
    reshape,
    select,
    split,
    squeeze,
    t,
    transpose,
    unflatten,
    unsqueeze,
)

__all__ = [
    "broadcast_to", "cat", "chunk", "clone", "concat", "concatenate", "detach", "flatten", "moveaxis", "movedim",
    "narrow", "permute", "ravel", "reshape", "select", "split", "split_with_sizes", "squeeze", "stack", "swapaxes",
    "swapdims", "t", "transpose", "unbind", "unflatten", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes",
    "unsqueeze",
]  # fmt: skip


@shortcut
@with_out
@with_numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have.

    >>> cat([flow.tensor([1]), flow.tensor([2.5])])
    tensor([1.0000, 2.5000])
    """
    check_tensors(tensors, ValueError)
    dtype = functools.reduce(promote_types, [tensor.dtype for tensor in tensors])
    # An empty vector goes with any shape, so that a loop can start from one.
    parts = [tensor for tensor in tensors if tensor.shape != (0,)] or tensors
    ndim = parts[0].ndim
    if not ndim or any(part.ndim != ndim for part in parts):
        shapes = [list(part.shape) for part in parts]
        raise error(RuntimeError, f"tensors need equally many dimensions, and at least one, but got {shapes}.")
    parts = [part if part.dtype is dtype else part.to(dtype) for part in parts]
    return joining.concatenate(*parts, attributes=(checked_dim(dim, ndim) - ndim,))


concat, concatenate = synonym(cat, "concat"), synonym(cat, "concatenate")


@shortcut
@with_out
@with_numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension.

    >>> stack([flow.tensor(1), flow.tensor(2)])
    tensor([1, 2])
    """
    check_tensors(tensors)
    if len({tensor.shape for tensor in tensors}) > 1:
        raise error(RuntimeError, f"expected tensors of one shape, but got {[list(x.shape) for x in tensors]}.")
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@method
@with_numpy_names
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into at most `chunks` views of equal size, of which the last may be smaller.

    >>> chunk(flow.arange(3), 2)
    (tensor([0, 1]), tensor([2]))
    """
    if not tensor_argument(input).ndim or (chunks := integer(chunks, "chunks")) <= 0:
        raise error(RuntimeError, f"a tensor of shape {list(input.shape)} cannot be cut into {chunks} chunks.")
    if length := input.size(integer(dim, "dim")):
        return split(input, -(-length // chunks), dim)
    check_parts(chunks, length)
    return split(input, [0] * chunks, dim)


@method
@with_numpy_names
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split`, by a list of sizes.

    >>> split_with_sizes(flow.arange(3), [1, 2])
    (tensor([0]), tensor([1, 2]))
    """
    if not isinstance(split_sizes, tuple | list):
        raise error(TypeError, f"expected a list of sizes, but got {split_sizes!r}.")
    return split(input, split_sizes, dim)


# PyTorch's unsafe forms skip the tracking of writes, which costs nothing here.
unsafe_chunk, unsafe_split = synonym(chunk, "unsafe_chunk"), synonym(split, "unsafe_split")
unsafe_split_with_sizes = synonym(split_with_sizes, "unsafe_split_with_sizes")


@method
@with_numpy_names
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All slices along `dim`, as views without it.

    >>> unbind(flow.arange(2))
    (tensor(0), tensor(1))
    """
    tensor_argument(input)
    return tuple(part.squeeze(dim) for part in split(input, [1] * input.size(integer(dim, "dim")), dim))


@method
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, by its NumPy name.

    >>> swapaxes(flow.zeros(2, 3), 0, 1).shape
    fluvial.Size([3, 2])
    """
    return transpose(input, axis0, axis1)


swapdims = synonym(transpose, "swapdims")


@method
def ravel(input: Tensor) -> Tensor:
    """All elements as a contiguous vector: a view if `input` is contiguous.

    >>> ravel(flow.tensor([[1, 2], [3, 4]]))
    tensor([1, 2, 3, 4])
    """
    tensor_argument(input)
    return input.contiguous().view(-1)


@method
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move some dimensions. The others keep their order.

    >>> movedim(flow.zeros(2, 3, 4), 0, -1).shape
    fluvial.Size([3, 4, 2])
    """
    ndim = tensor_argument(input).ndim
    old, new = ([checked_dim(dim, ndim) for dim in checked_sizes([dims])] for dims in (source, destination))
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise error(RuntimeError, f"{source} and {destination} must name equally many dimensions, each once.")
    moved, staying = dict(zip(new, old)), (dim for dim in range(ndim) if dim not in old)
    return permute(input, [moved[place] if place in moved else next(staying) for place in range(ndim)])


moveaxis = synonym(movedim, "moveaxis")


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`input.expand(size)`.

    >>> broadcast_to(flow.tensor(1), (2,))
    tensor([1, 1])
    """
    tensor_argument(input)
    return input.expand(size)


@method
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`self.expand(other.shape)`."""
    return input.expand(tensor_argument(other).shape)


@method
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`self.view(other.shape)`."""
    return input.view(tensor_argument(other).shape)


@method
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`self.reshape(other.shape)`."""
    return reshape(input, tensor_argument(other).shape)


@method
def repeat(input: Tensor, *counts: Any, repeats: Sequence[int] = ()) -> Tensor:
    """Tile this tensor, so many times along each dimension."""
    times = checked_sizes(counts) + checked_sizes([repeats])
    if len(times) < input.ndim or min(times, default=0) < 0:
        raise error(RuntimeError, f"expected a count, not negative, for each of {input.ndim} dimensions: got {times}.")
    pairs = list(zip(times, (1,) * (len(times) - input.ndim) + input._meta.shape))
    spaced = reshape(input, [n for _, size in pairs for n in (1, size)]).expand([n for pair in pairs for n in pair])
    return clone(spaced, memory_format=MemoryFormat.contiguous_format).view([count * size for count, size in pairs])


@method
def sum_to_size(input: Tensor, *sizes: Any, size: Sequence[int] = ()) -> Tensor:
    """Undo broadcasting from a shape, by adding up."""
    shape = checked_sizes(sizes) + checked_sizes([size])
    padded = (1,) * (input.ndim - len(shape)) + shape
    if len(shape) > input.ndim or any(wanted not in (1, own) for wanted, own in zip(padded, input.shape)):
        raise error(RuntimeError, f"{list(shape)} does not broadcast to {list(input.shape)}.")
    dims = [dim for dim, own in enumerate(input.shape) if own != padded[dim] or dim < input.ndim - len(shape)]
    return input.sum(dims, keepdim=True).view(shape) if dims or not shape else input
