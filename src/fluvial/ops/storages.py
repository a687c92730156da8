"""Storages as users see them: the memory under a tensor, as a flat sequence."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from fluvial.core.device import device as Device
from fluvial.core.dispatch import refresh
from fluvial.core.errors import error
from fluvial.core.host import borrow_array, computed
from fluvial.core.meta import checked_sizes, meta_of
from fluvial.core.state import forbid_replay, state
from fluvial.core.storage import BorrowedStorage, SharedStorage
from fluvial.core.tensor import Tensor, alias, handle, method
from fluvial.ir import dtypes, naming
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.creation import checked_dtype, empty
from fluvial.ops.data import tensor
from fluvial.ops.exchange import from_file, frombuffer

__all__ = [
    "BFloat16Storage", "BoolStorage", "ByteStorage", "CharStorage", "ComplexDoubleStorage", "ComplexFloatStorage",
    "DoubleStorage", "FloatStorage", "HalfStorage", "IntStorage", "LongStorage", "ShortStorage", "Storage",
    "TypedStorage", "UntypedStorage", "is_storage",
]  # fmt: skip


class _Elements:
    """What both kinds of storage do. `_flat` is a vector on the whole of the memory."""

    _flat: Tensor

    @classmethod
    def _on(cls, flat: Tensor) -> Self:
        storage = object.__new__(cls)
        storage._flat = flat
        return storage

    def _fill_in(self, source: int | Sequence[Any], dtype: DType, device: Any) -> None:
        make = empty if isinstance(source, int) else lambda values, **options: tensor(list(values), **options)
        self._flat = make(source, dtype=dtype, device=device).view(-1)

    @property
    def device(self) -> Device:
        """Where the memory is."""
        return self._flat.device

    def size(self) -> int:
        """The number of elements."""
        return len(self._flat)

    __len__ = size

    def nbytes(self) -> int:
        """The size of the memory, in bytes."""
        return self._flat.nbytes

    def element_size(self) -> int:
        """The bytes that one element takes."""
        return self._flat.itemsize

    def data_ptr(self) -> int:
        """The address of the first element, or 0 if there is none."""
        return self._flat.data_ptr() if len(self) else 0

    def untyped(self) -> UntypedStorage:
        """The same memory, as bytes."""
        return UntypedStorage._on(self._flat.view(dtypes.uint8))

    def tolist(self) -> list[Any]:
        """The elements, as Python's numbers."""
        return self._flat.tolist()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._flat[operator.index(index)].item()
        if index.step not in (None, 1):
            raise error(RuntimeError, f"a storage can be sliced only with a step of 1, but got {index.step}.")
        if self._flat.is_cuda:
            part = computed(self._flat[index])
            return self._on(handle(part._meta, BorrowedStorage(part._data[: part.nbytes])))
        return self._on(borrow_array(self._flat.numpy()[index]))

    def __setitem__(self, index: int | slice, value: complex) -> None:
        self._flat[index] = value

    def fill_(self, value: complex) -> Self:
        """Set every element to `value`."""
        self._flat.fill_(value)
        return self

    def copy_(self, source: _Elements, non_blocking: bool = False) -> Self:
        """Take over the bytes of a storage that has as many."""
        if not is_storage(source) or source.nbytes() != self.nbytes():
            raise RuntimeError(f"copy_: expected a storage of {self.nbytes()} bytes, but got {source!r}.")
        self.untyped()._flat.copy_(source.untyped()._flat)
        return self

    def clone(self) -> Self:
        """A copy, in new memory."""
        return self._on(self._flat.clone())

    def to(self, *, device: str | int | Device, non_blocking: bool = False) -> Self:
        """A copy on `device`, or this storage if it is there already."""
        moved = self._flat.to(device, non_blocking=non_blocking)
        return self if moved is self._flat else self._on(moved)

    def cpu(self) -> Self:
        """`to` the CPU."""
        return self.to(device="cpu")

    def cuda(self, device: str | int | Device | None = None, non_blocking: bool = False) -> Self:
        """`to` a GPU."""
        return self.to(device="cuda" if device is None else device, non_blocking=non_blocking)

    def is_shared(self) -> bool:
        """Whether other processes can share the memory."""
        return self._flat.is_shared()

    def resize_(self, size: int) -> Self:
        """Refuses any size but the present one. Use the tensor's `resize_` or `set_`."""
        if size != len(self):
            raise NotImplementedError("resize_: a storage keeps its size. Use the tensor's `resize_` or `set_`.")
        return self

    def __repr__(self) -> str:
        return f"[{naming.library}.{type(self).__name__}(device={self.device}) of size {len(self)}]"


def _copy_of_buffer(buffer: Any, byte_order: str | None, count: int, offset: int, dtype: DType) -> Tensor:
    if byte_order not in ("native", "little", "big") and (byte_order is not None or dtype.itemsize > 1):
        raise TypeError(f"from_buffer: byte_order must be 'native', 'little' or 'big', but got {byte_order!r}.")
    if not memoryview(buffer).nbytes:
        return empty(0, dtype=dtype, device="cpu")
    flat = frombuffer(buffer, dtype=dtype, count=count, offset=offset).clone()
    if byte_order not in (None, "native", sys.byteorder):
        flat.numpy().view(f"u{dtypes.real_part(dtype).itemsize}").byteswap(inplace=True)
    return flat


class UntypedStorage(_Elements):
    """Bytes. It is made from their number, or from their values.

    >>> UntypedStorage([1, 2, 3])[1:].tolist()
    [2, 3]
    """

    def __init__(self, source: int | Sequence[int] = 0, *, device: str | Device | None = None) -> None:
        self._fill_in(source, dtypes.uint8, device)

    @classmethod
    def from_buffer(
        cls, buffer: Any, byte_order: str | None = None, count: int = -1, offset: int = 0, *, dtype: DType
    ) -> UntypedStorage:
        """A copy of `count` elements of `dtype`."""
        return cls._on(_copy_of_buffer(buffer, byte_order, count, offset, dtype).view(dtypes.uint8))

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The file, mapped into memory. Writes reach it only if it is `shared`."""
        return cls._on(from_file(filename, shared, nbytes, dtype=dtypes.uint8))


class TypedStorage(_Elements):
    """Elements of one dtype. `FloatStorage` and its kin are subclasses with a fixed one.

    >>> flow.ByteTensor(ByteStorage.from_buffer(b"ab"))
    tensor([97, 98], dtype=fluvial.uint8)
    """

    _by_dtype: ClassVar[dict[DType, type[TypedStorage]]] = {}
    dtype: DType = dtypes.float32

    def __init_subclass__(cls) -> None:
        cls._by_dtype.setdefault(cls.dtype, cls)

    def __init__(
        self,
        source: int | Sequence[Any] = 0,
        *,
        device: str | Device | None = None,
        dtype: DType | None = None,
        wrap_storage: UntypedStorage | None = None,
    ) -> None:
        self.dtype = checked_dtype(dtype, self.dtype)
        if wrap_storage is None:
            self._fill_in(source, self.dtype, device)
        else:
            self._flat = _viewed(wrap_storage, self.dtype)

    @classmethod
    def _on(cls, flat: Tensor) -> Self:
        storage = super()._on(flat)
        storage.dtype = flat.dtype
        return storage

    @classmethod
    def from_buffer(
        cls, buffer: Any, byte_order: str | None = None, count: int = -1, offset: int = 0, *, dtype: DType | None = None
    ) -> Self:
        """A copy of `count` elements."""
        return cls._on(_copy_of_buffer(buffer, byte_order, count, offset, checked_dtype(dtype, cls.dtype)))

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, size: int = 0) -> Self:
        """The file, mapped into memory. Writes reach it only if it is `shared`."""
        return cls._on(from_file(filename, shared, size, dtype=cls.dtype))


def _storage_class(name: str, dtype: DType) -> Any:
    doc = f"A `TypedStorage` of {dtype._name}."
    return type(f"{name}Storage", (TypedStorage,), {"dtype": dtype, "__module__": "fluvial", "__doc__": doc})


BoolStorage, ByteStorage = _storage_class("Bool", dtypes.bool), _storage_class("Byte", dtypes.uint8)
CharStorage, ShortStorage = _storage_class("Char", dtypes.int8), _storage_class("Short", dtypes.int16)
IntStorage, LongStorage = _storage_class("Int", dtypes.int32), _storage_class("Long", dtypes.int64)
HalfStorage, BFloat16Storage = _storage_class("Half", dtypes.float16), _storage_class("BFloat16", dtypes.bfloat16)
FloatStorage, DoubleStorage = _storage_class("Float", dtypes.float32), _storage_class("Double", dtypes.float64)
ComplexFloatStorage = _storage_class("ComplexFloat", dtypes.complex64)
ComplexDoubleStorage = _storage_class("ComplexDouble", dtypes.complex128)
Storage = FloatStorage


def is_storage(obj: Any, /) -> bool:
    """Whether `obj` is a typed or untyped storage.

    >>> is_storage(flow.ones(1).untyped_storage())
    True
    """
    return isinstance(obj, _Elements)


def _viewed(
    storage: _Elements,
    dtype: DType,
    offset: int = 0,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """A tensor on `storage`, which it may not reach beyond. `offset` counts elements."""
    shape = (storage.nbytes() // dtype.itemsize,) if shape is None else shape
    if offset < 0 or (strides is not None and (len(strides) != len(shape) or min(strides, default=0) < 0)):
        raise error(RuntimeError, f"offset {offset} and strides {strides} do not describe a tensor of {list(shape)}.")
    meta, start = meta_of(shape, dtype, storage.device, strides), offset * dtype.itemsize
    if meta.numel and start + meta.nbytes > storage.nbytes():
        raise error(
            RuntimeError, f"{meta} at offset {offset} needs {start + meta.nbytes} bytes, but has {storage.nbytes()}."
        )
    return handle(meta, storage._flat._storage, start)


def _check_local(input: Tensor) -> None:
    if refresh(input)._level is not None:
        raise error(RuntimeError, "only a plain local tensor has a storage. For a global one, use `to_local()` first.")


@method
def untyped_storage(input: Tensor) -> UntypedStorage:
    """The memory that this tensor shares with its views.

    >>> flow.zeros(3)[1:].untyped_storage().nbytes()
    12
    """
    _check_local(input)
    nbytes = input._offset + input._meta.nbytes if input.is_meta else computed(input)._storage.memory.nbytes
    return UntypedStorage._on(handle(meta_of((nbytes,), dtypes.uint8, input.device), input._storage))


@method
def storage(input: Tensor) -> TypedStorage:
    """`untyped_storage`, as elements of this tensor's dtype."""
    return TypedStorage._by_dtype.get(input.dtype, TypedStorage)._on(_viewed(untyped_storage(input), input.dtype))


@method
def set_(
    input: Tensor,
    source: Any = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Make this handle a view of a storage or of another tensor's memory, or with no `source`, empty.

    >>> flow.empty(0).set_(flow.arange(4.0).untyped_storage(), 1, (2,), (2,))
    tensor([1., 3.])
    """
    _check_local(input)
    if input.requires_grad and (state.grad_enabled or not input.is_leaf):
        raise error(RuntimeError, "it has no derivative, but the tensor requires grad. Call it under `no_grad()`.")
    source = input.new_empty(0) if source is None else source
    if not isinstance(source, Tensor | _Elements):
        raise error(TypeError, f"expected a tensor or a storage, but got {type(source).__name__}.")
    if getattr(source, "dtype", input.dtype) is not input.dtype or source.device != input.device:
        raise error(RuntimeError, f"expected a source of {input.dtype} on {input.device}. Assign to `data` instead.")
    (offset,), shape = checked_sizes((storage_offset,)), None if size is None else checked_sizes([size])
    strides = checked_sizes([stride]) if stride else None
    if isinstance(source, Tensor):
        if shape is None:
            shape, strides = source.shape, source.stride()
        source, offset = untyped_storage(source), offset + source.storage_offset()
    forbid_replay()
    return alias(_viewed(source, input.dtype, offset, shape, strides), input._node, into=input)


@method
def is_shared(input: Tensor) -> bool:
    """Whether `share_memory_` has been called."""
    return isinstance(input._storage, SharedStorage)


@method
def share_memory_(input: Tensor) -> Tensor:
    """Move this tensor to memory that other processes can share. Views that were made before stay behind."""
    import tempfile
    from multiprocessing.reduction import DupFd, ForkingPickler

    _check_local(input)
    if is_shared(input) or input.is_cuda:  # as in PyTorch
        return input
    forbid_replay()
    memory: np.ndarray = computed(input)._storage.memory
    with tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as file:
        file.write(memory.data if memory.size else b"\0")  # a full disk shows here, and not as a later bus error
        file.flush()
        shared = SharedStorage(os.dup(file.fileno()), memory.size)
    ForkingPickler.register(SharedStorage, lambda sent: (_received, (DupFd(sent.descriptor), sent.memory.size)))
    return alias(handle(input._meta, shared, input._offset), input._node, into=input)


def _received(duplicate: Any, nbytes: int) -> SharedStorage:
    return SharedStorage(duplicate.detach(), nbytes)
