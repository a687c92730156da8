"""What a tensor tells about its memory."""

from __future__ import annotations

import enum
from typing import Any

from fluvial.backends.cuda.memory import allocate_pinned, lend
from fluvial.core.device import usable
from fluvial.core.errors import error
from fluvial.core.host import computed
from fluvial.core.meta import memory_order
from fluvial.core.state import forbid_replay
from fluvial.core.storage import PinnedStorage
from fluvial.core.tensor import Tensor, handle, method, piece_of, tensor_argument
from fluvial.ir import naming

__all__ = ["get_device", "is_same_size", "is_signed", "layout", "strided"]


class layout(enum.Enum):
    """How a tensor stores its elements. There are no sparse layouts."""

    strided = "strided"

    def __repr__(self) -> str:
        return f"{naming.library}.{self.name}"

    __str__ = __repr__


strided = layout.strided


def _layout(input: Tensor) -> layout:
    """Always `fluvial.strided`."""
    return strided


def itemsize(input: Tensor) -> int:
    """The bytes in one element."""
    return input.dtype.itemsize


def nbytes(input: Tensor) -> int:
    """The bytes in all the elements."""
    return input.numel() * input.dtype.itemsize


for _getter in _layout, itemsize, nbytes:
    method(property(_getter), _getter.__name__.lstrip("_"))


@method
def get_device(input: Tensor) -> int:
    """The index of the tensor's accelerator, or -1.

    >>> get_device(flow.ones(1))
    -1
    """
    index = tensor_argument(input).device.index
    return -1 if index is None else index


@method
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have one shape.

    >>> is_same_size(flow.ones(2), flow.ones(1, 2))
    False
    """
    return tensor_argument(input).shape == tensor_argument(other).shape


@method
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers.

    >>> is_signed(flow.ones(1, dtype=flow.uint8))
    False
    """
    return tensor_argument(input).dtype.is_signed


@method
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether both tensors view the same memory in the same way."""
    mine, theirs = input._meta, tensor_argument(tensor)
    is_alike = (input._offset, mine.shape, mine.strides) == (tensor._offset, theirs.shape, theirs.strides)
    return is_alike and input._storage is tensor._storage


@method
def dim_order(input: Tensor) -> tuple[int, ...]:
    """The dimensions as they nest in memory, outermost first."""
    return tuple(memory_order(input.shape, [input._meta]))


@method
def record_stream(input: Tensor, stream: Any) -> None:
    """Say that another `cuda.Stream` uses this tensor, so that its memory is not used again before that is done."""
    if not input.is_cuda:
        raise error(NotImplementedError, f"only a GPU has streams, but the tensor is on {input.device}.")
    lend(computed(piece_of(input))._storage.memory, stream._native)


@method
def is_pinned(input: Tensor) -> bool:
    """Whether the tensor is in host memory that the GPU can copy from by itself."""
    return type(input._storage) is PinnedStorage


@method
def pin_memory(input: Tensor) -> Tensor:
    """The tensor in pinned memory, from which `to("cuda", non_blocking=True)` need not wait."""
    if is_pinned(input):
        return input
    if not input.is_cpu or input._level is not None:
        raise error(RuntimeError, f"only a local tensor on the CPU can be pinned, but this one is on {input.device}.")
    usable("cuda")
    forbid_replay()
    meta = input._meta if input._meta.is_dense else input._meta.fresh(input.shape)
    return handle(meta, PinnedStorage(allocate_pinned(meta.nbytes))).copy_(input)
