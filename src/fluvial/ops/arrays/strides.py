"""Views with strides of the caller's choosing, and the methods that change a tensor's own shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fluvial.core.errors import error, published
from fluvial.core.meta import checked_dim, strides_in
from fluvial.core.tensor import Tensor, blank, method, tensor_argument
from fluvial.ir.steps import span
from fluvial.ops.arguments import integer, integers
from fluvial.ops.arrays.shapes import movedim, squeeze, swapaxes, swapdims, t, transpose, unsqueeze
from fluvial.ops.creation import shape_of
from fluvial.primitives.methods.conversion import MemoryFormat, order_for
from fluvial.primitives.mutation import copy_to_write, is_tracked, rebind, write
from fluvial.primitives.striding import Sizes, depend_on_storage, elements_stored, memory_around, restrided

__all__ = ["as_strided", "as_strided_scatter"]


def _geometry(input: Tensor, size: Any, stride: Any, storage_offset: int | None) -> tuple[Sizes, Sizes, int]:
    tensor_argument(input)
    if not isinstance(size, tuple | list) or not isinstance(stride, tuple | list):
        raise error(TypeError, f"expected tuples of sizes and of strides, but got {size!r} and {stride!r}.")
    shape, strides = integers(size, "size"), integers(stride, "stride")
    start = input.storage_offset() if storage_offset is None else integer(storage_offset, "storage_offset")
    if len(shape) != len(strides) or min((*shape, *strides, start)) < 0:
        raise error(
            RuntimeError,
            f"expected a stride for each size, and nothing negative, but got {shape}, {strides} and offset {start}.",
        )
    if storage_offset is not None:
        depend_on_storage(input)
    return shape, strides, start


@method
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view of `input`'s storage with any sizes and strides, from `storage_offset` or from where `input` starts.

    >>> as_strided(flow.arange(4), (2, 3), (1, 1))
    tensor([[0, 1, 2],
            [1, 2, 3]])
    """
    shape, strides, start = _geometry(input, size, stride, storage_offset)
    start = start if math.prod(shape) else input.storage_offset()  # an empty view fits anywhere
    memory, origin = memory_around(input, start, start + span(shape, strides))
    return restrided(memory, shape, strides, start - origin)


@method
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A copy of `input`, with `src` in the part that `as_strided` would view.

    >>> as_strided_scatter(flow.zeros(4), flow.ones(2), (2,), (2,), 1)
    tensor([0., 1., 0., 1.])
    """
    shape, strides, start = _geometry(input, size, stride, storage_offset)
    if tensor_argument(src).shape != shape:
        raise error(RuntimeError, f"`src` is {list(src.shape)}, but the part that it replaces is {list(shape)}.")
    if not src.numel():
        return input.clone()
    if any(length > 1 and not step for length, step in zip(input.shape, input.stride())):
        input, start = input.contiguous(), 0 if storage_offset is None else start
    own = input.storage_offset()
    stop = max(start + span(shape, strides), own + span(input.shape, input.stride()))
    memory, origin = memory_around(input, min(start, own), stop)
    memory = copy_to_write(memory, src)
    write(restrided(memory, shape, strides, start - origin), src)
    return restrided(memory, input._meta.shape, input.stride(), own - origin)


@method
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` along `dimension`, `step` apart. Each window is a new last dimension.

    >>> flow.arange(5).unfold(0, 3, 2)
    tensor([[0, 1, 2],
            [2, 3, 4]])
    """
    dim, size, step = checked_dim(dimension, tensor_argument(input).ndim), integer(size, "size"), integer(step, "step")
    length = input.shape[dim] if input.ndim else 1
    if not 0 <= size <= length or step <= 0:
        raise error(RuntimeError, f"expected a size from 0 to {length} and a positive step, but got {size} and {step}.")
    if not input.ndim:
        return input.unsqueeze(0)[:size]
    windows = restrided(movedim(input, dim, -1), ((length - size) // step + 1, size), (min(step, length + 1), 1))
    return movedim(windows, -2, dim)


def _rebinding(function: Callable[..., Tensor]) -> None:
    def rebinding(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        tensor_argument(input)
        return rebind(input, lambda old: function(old, *args, **kwargs))

    published(rebinding, f"{function.__name__}_")
    rebinding.__wrapped__ = function  # type: ignore[attr-defined]  # for its signature
    rebinding.__doc__ = f"`{function.__name__}`, in place: this tensor becomes the view."
    method(rebinding)


for _function in as_strided, squeeze, swapaxes, swapdims, t, transpose, unsqueeze:
    _rebinding(_function)


def _resized(input: Tensor, shape: Sizes, strides: Sizes) -> Tensor:
    count, start = math.prod(shape), input.storage_offset()
    if input._level is not None or start + count <= elements_stored(input) or not count:
        return as_strided(input, shape, strides)
    if input._storage.is_borrowed:
        raise error(RuntimeError, "the tensor's memory belongs to an array, and cannot grow. Clone it first.")
    grown, kept = input.new_empty(count), max(elements_stored(input) - start, 0)
    write(grown[:kept], as_strided(input, (kept,), (1,)))
    return restrided(grown, shape, strides)


@method
def resize_(
    input: Tensor, *sizes: Any, size: Sequence[int] | None = None, memory_format: MemoryFormat | None = None
) -> Tensor:
    """Give this tensor a new shape, on the memory from its first element on. If that is too short, it gets new memory.

    >>> flow.arange(6).resize_(2, 2)
    tensor([[0, 1],
            [2, 3]])
    """
    shape = shape_of(sizes, size)
    if memory_format is MemoryFormat.preserve_format:
        raise error(RuntimeError, "a new shape has no format to preserve. Leave `memory_format` out.")
    order = order_for(blank(shape), memory_format)
    strides = strides_in(shape, [dim + len(shape) for dim in order] if order else range(len(shape)))
    if shape == input.shape and (memory_format is None or strides == input.stride()):
        return input
    if is_tracked(input):
        raise error(RuntimeError, "a tensor that requires grad cannot be resized. Use `reshape`, or detach it first.")
    return rebind(input, lambda old: _resized(old, shape, strides))


@method
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """`self.resize_(the_template.shape)`."""
    shape = tensor_argument(the_template).shape
    if memory_format is MemoryFormat.preserve_format:
        formats = MemoryFormat.contiguous_format, MemoryFormat.channels_last, MemoryFormat.channels_last_3d
        memory_format = next(filter(the_template.is_contiguous, formats), None)
    return resize_(input, shape, memory_format=memory_format)
