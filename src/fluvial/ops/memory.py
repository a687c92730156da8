"""What a tensor tells about its memory."""

from __future__ import annotations

import enum

import numpy as np

from fluvial.core.errors import error
from fluvial.core.host import computed
from fluvial.core.tensor import Tensor, method

__all__ = ["layout", "strided"]


class layout(enum.Enum):
    """How a tensor stores its elements. There are no sparse layouts."""

    strided = "strided"

    def __repr__(self) -> str:
        return f"fluvial.{self.name}"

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


class UntypedStorage:
    """The memory that a tensor shares with its views."""

    def __init__(self, tensor: Tensor) -> None:
        self.device = tensor.device
        self._bytes = None if tensor.is_meta else np.asarray(computed(tensor)._storage.memory)
        self._count = tensor._offset + tensor._meta.nbytes if self._bytes is None else self._bytes.nbytes

    def data_ptr(self) -> int:
        return 0 if self._bytes is None or not self._count else self._bytes.ctypes.data

    def nbytes(self) -> int:
        return self._count

    size = __len__ = nbytes


@method
def untyped_storage(input: Tensor) -> UntypedStorage:
    """The memory that this tensor shares with its views.

    >>> flow.zeros(3)[1:].untyped_storage().nbytes()
    12
    """
    if input._level is not None:
        raise error(RuntimeError, "only a plain local tensor has a storage. For a global one, use `to_local()` first.")
    return UntypedStorage(input)
