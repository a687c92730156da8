"""Joining, cutting and rearranging tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim, checked_sizes
from fluvial.core.promotion import promote_types
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ops.forms import synonym, with_numpy_names, with_out
from fluvial.primitives.joining import concatenate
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
    "broadcast_to", "cat", "chunk", "clone", "concat", "detach", "flatten", "movedim", "narrow", "permute", "reshape",
    "select", "split", "squeeze", "stack", "swapaxes", "t", "transpose", "unbind", "unflatten", "unsqueeze",
]  # fmt: skip


def _check_tensors(tensors: Sequence[Tensor], if_empty: type[Exception]) -> None:
    if not isinstance(tensors, tuple | list):
        raise error(TypeError, f"expected a list or tuple of tensors, but got {type(tensors).__name__}.")
    if not tensors:
        raise error(if_empty, "expected at least one tensor.")
    for tensor in tensors:
        tensor_argument(tensor)


@with_out
@with_numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have.

    >>> cat([flow.tensor([1]), flow.tensor([2.5])])
    tensor([1.0000, 2.5000])
    """
    _check_tensors(tensors, ValueError)
    dtype = functools.reduce(promote_types, [tensor.dtype for tensor in tensors])
    # An empty vector goes with any shape, so that a loop can start from one.
    parts = [tensor for tensor in tensors if tensor.shape != (0,)] or tensors
    ndim = parts[0].ndim
    if not ndim or any(part.ndim != ndim for part in parts):
        shapes = [list(part.shape) for part in parts]
        raise error(RuntimeError, f"tensors need equally many dimensions, and at least one, but got {shapes}.")
    parts = [part if part.dtype is dtype else part.to(dtype) for part in parts]
    return concatenate(*parts, attributes=(checked_dim(dim, ndim) - ndim,))


concat = synonym(cat, "concat")


@with_out
@with_numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension.

    >>> stack([flow.tensor(1), flow.tensor(2)])
    tensor([1, 2])
    """
    _check_tensors(tensors, RuntimeError)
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
    if not tensor_argument(input).ndim or checked_sizes([chunks])[0] <= 0:
        raise error(RuntimeError, f"a tensor of shape {list(input.shape)} cannot be cut into {chunks} chunks.")
    return split(input, -(-input.size(dim) // chunks) or [0] * chunks, dim)


@method
@with_numpy_names
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All slices along `dim`, as views without it.

    >>> unbind(flow.arange(2))
    (tensor(0), tensor(1))
    """
    tensor_argument(input)
    return tuple(part.squeeze(dim) for part in split(input, [1] * input.size(dim), dim))


@method
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`, by its NumPy name.

    >>> swapaxes(flow.zeros(2, 3), 0, 1).shape
    fluvial.Size([3, 2])
    """
    return transpose(input, axis0, axis1)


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
    times = checked_sizes((*counts, *repeats))
    if len(times) < input.ndim or min(times, default=0) < 0:
        raise error(RuntimeError, f"expected a count, not negative, for each of {input.ndim} dimensions: got {times}.")
    pairs = list(zip(times, (1,) * (len(times) - input.ndim) + input._meta.shape))
    spaced = reshape(input, [n for _, size in pairs for n in (1, size)]).expand([n for pair in pairs for n in pair])
    return reshape(spaced, [count * size for count, size in pairs]).clone(memory_format=MemoryFormat.contiguous_format)
