"""The tensor: a mutable handle on a storage.

This file holds what a handle knows by itself. Higher layers bind the rest of its methods, each beside the function
that it is made from.
"""

from __future__ import annotations

import functools
import numbers
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import numpy as np

from fluvial.core.device import CPU, META
from fluvial.core.device import device as Device
from fluvial.core.errors import error, public_names
from fluvial.core.meta import NUMBER_METAS, Meta, Size, checked_dim, meta_of
from fluvial.core.storage import Storage, bytes_from
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType

if TYPE_CHECKING:
    from fluvial.autograd.nodes import Node
    from fluvial.core.dispatch import View
    from fluvial.core.level import Level
    from fluvial.core.methods import BoundMethods
else:
    BoundMethods = object

F = TypeVar("F")
Wrapping: TypeAlias = "tuple[Level, Meta] | None"
_new = object.__new__


class Tensor(BoundMethods):
    """An n-dimensional array of one dtype, with PyTorch's semantics."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_data",
        "_inner",
        "_level",
        "_meta",
        "_node",
        "_offset",
        "_storage",
        "_view",
    )
    __module__ = "fluvial"
    __array_priority__ = 1000  # NumPy's operators then defer to ours

    _meta: Meta
    _storage: Storage
    _offset: int  # in bytes
    # The storage's bytes from the offset on. None for all but plain, local, computed tensors, so that one test picks
    # the fast path.
    _data: Any
    _node: Node | None  # where the tape sends this tensor's gradient
    _view: View | None
    # A batched, global or otherwise transformed tensor wraps an inner one, which its level interprets.
    _level: Level | None
    _inner: Any
    _grad: Tensor | None = None
    _tangent: Tensor | None = None  # of the dual tensor that wraps this handle
    _is_piece_of_leaf = False  # made by `to_local`, on the memory of a global leaf
    _rewrites = 0  # how often a write has given it a new node, which its views must then follow

    @property
    def shape(self) -> Size:
        """The size of each dimension. A global tensor's is that of the whole."""
        return self._meta.size

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._meta.dtype

    @property
    def device(self) -> Device:
        """Where the elements are stored."""
        return self._meta.device

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return self._meta.ndim

    @property
    def is_cpu(self) -> bool:
        """Whether the elements are in the host's memory."""
        return self._meta.device is CPU

    @property
    def is_meta(self) -> bool:
        """Whether the tensor is on the `meta` device, and so has no values."""
        return self._meta.device is META

    @property
    def is_cuda(self) -> bool:
        """Whether the elements are on a GPU."""
        return self._meta.device.type == "cuda"

    def dim(self) -> int:
        """The number of dimensions."""
        return self._meta.ndim

    def numel(self) -> int:
        """The number of elements."""
        return self._meta.numel

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        """The bytes that one element takes."""
        return self._meta.dtype.itemsize

    @overload
    def size(self) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        """The shape, or the size of one dimension."""
        return self._meta.size if dim is None else self._meta.shape[self._existing_dim(dim)]

    @overload
    def stride(self) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> tuple[int, ...] | int:
        """How many elements of the storage lie between neighbours along each dimension, or along one."""
        return self._meta.strides if dim is None else self._meta.strides[self._existing_dim(dim)]

    def storage_offset(self) -> int:
        """How many elements of the storage come before this tensor's first."""
        return self._offset // self._meta.dtype.itemsize

    def _existing_dim(self, dim: int) -> int:
        if not self._meta.ndim:
            raise error(IndexError, f"dimension {dim} was named, but the tensor has no dimensions.")
        return checked_dim(dim, self._meta.ndim)

    def __len__(self) -> int:
        if not self._meta.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self._meta.shape[0]

    def __hash__(self) -> int:
        return id(self)


def handle(meta: Meta, storage: Storage, offset: int = 0) -> Tensor:
    """A local tensor on `storage`."""
    tensor = _new(Tensor)
    tensor._meta = meta
    tensor._storage = storage
    tensor._offset = offset
    tensor._data = bytes_from(storage.memory, offset) if offset else storage.memory
    tensor._node = tensor._view = tensor._level = tensor._inner = None
    return tensor


def wrapper(level: Level, meta: Meta, inner: Tensor) -> Tensor:
    tensor = _new(Tensor)
    tensor._meta = meta
    tensor._storage = inner._storage
    tensor._offset = inner._offset
    tensor._level = level
    tensor._inner = inner
    tensor._data = tensor._node = tensor._view = None
    return tensor


def piece_of(tensor: Tensor) -> Tensor:
    """The local tensor that holds the data of a plain or global one."""
    return tensor if tensor._level is None else tensor._inner


def wrapping_of(tensor: Tensor) -> Wrapping:
    return None if tensor._level is None else (tensor._level, tensor._meta)


def rewrapped(piece: Tensor, wrapping: Wrapping) -> Tensor:
    return piece if wrapping is None else wrapper(*wrapping, piece)


def alias(source: Tensor, node: Node | None = None, into: Tensor | None = None) -> Tensor:
    """Another handle on what `source` is now, or the handle `into`, rebound to that."""
    tensor = _new(Tensor) if into is None else into
    tensor._meta = source._meta
    tensor._storage = source._storage
    tensor._offset = source._offset
    tensor._data = source._data
    tensor._level = source._level
    tensor._inner = source._inner
    tensor._node = node
    tensor._view = None
    return tensor


def blank(shape: tuple[int, ...], device: Device = CPU) -> Tensor:
    """A tensor that has only a shape and a device, for primitives that make their result "like" an operand."""
    return handle(_blank_meta(shape, device), Storage(0))


@functools.lru_cache(maxsize=256)
def _blank_meta(shape: tuple[int, ...], device: Device) -> Meta:
    return meta_of(shape, dtypes.bool, device, (0,) * len(shape))


def as_operand(value: Any) -> Tensor | None:
    """A tensor itself, or a number as a weakly typed 0-d tensor. None for anything else."""
    meta = NUMBER_METAS.get(type(value))
    if meta is not None:
        if type(value) is int and not _LEAST_INTEGER <= value <= _GREATEST_INTEGER:
            return _huge_integer(value)
        return handle(meta, Storage(value if type(value) is not complex else np.array(value)))
    if isinstance(value, Tensor):
        return value
    for abstract, concrete in _NUMBER_KINDS:
        if isinstance(value, abstract):
            return as_operand(concrete(value))
    return None


def _huge_integer(value: int) -> Tensor:
    if not 0 < value < 2**64:
        raise error(OverflowError, f"the integer {value} does not fit in 64 bits. Pass it as a float.")
    return handle(meta_of((), dtypes.uint64, is_number=True), Storage(np.array(value, np.uint64)))


_LEAST_INTEGER, _GREATEST_INTEGER = -(2**63), 2**63 - 1
_NUMBER_KINDS: Any = ((np.bool_, bool), (numbers.Integral, int), (numbers.Real, float), (numbers.Complex, complex))


def operand(value: Any) -> Tensor:
    tensor = as_operand(value)
    if tensor is None:
        raise error(TypeError, f"expected a tensor or a number, but got {type(value).__name__}.")
    return tensor


def tensor_argument(value: Tensor) -> Meta:
    """The meta of an argument that has to be a tensor."""
    try:
        return value._meta
    except AttributeError:
        raise error(TypeError, f"expected a tensor, but got {type(value).__name__}.") from None


def method(function: F, name: str = "") -> F:
    """Make a function, or a property, an attribute of `Tensor` too."""
    name = name or function.__name__  # type: ignore[attr-defined]
    setattr(Tensor, name, function)
    public_names.add(name)
    return function
