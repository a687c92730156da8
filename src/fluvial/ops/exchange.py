"""Tensors on memory that something else owns: buffers, files, and other libraries' arrays through DLPack."""

from __future__ import annotations

import ctypes
import mmap
import os
import types
from typing import Any, Unpack

import numpy as np

from fluvial.backends.cuda import runtime
from fluvial.backends.cuda.memory import DeviceMemory
from fluvial.core.device import device as Device
from fluvial.core.device import usable
from fluvial.core.errors import error
from fluvial.core.host import borrow_array, computed, read
from fluvial.core.meta import checked_sizes, meta_of
from fluvial.core.promotion import get_default_dtype
from fluvial.core.state import forbid_replay
from fluvial.core.storage import BorrowedStorage
from fluvial.core.tensor import Tensor, handle, method, tensor_argument
from fluvial.distributed.defaults import making_tensors_in
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.creation import Options, check_options, checked_dtype, empty, pinned_and_tracked
from fluvial.ops.data import tensor
from fluvial.primitives.methods.conversion import as_dtype

__all__ = ["asarray", "from_dlpack", "from_file", "frombuffer", "to_dlpack"]

# From dlpack.h: two types of device, two codes of types, and where each kind of capsule has the code.
_CPU, _CUDA, _UNSIGNED, _BFLOAT = 1, 2, 1, 4
_DEVICE_BEFORE_CODE = 12  # bytes
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_is_capsule_of = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def frombuffer(buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A vector on a buffer's own memory, from the byte `offset` on.

    >>> frombuffer(bytearray([1, 2, 3]), dtype=flow.int8, offset=1)
    tensor([2, 3], dtype=fluvial.int8)
    """
    dtype, (count, offset) = as_dtype(dtype), checked_sizes((count, offset))
    try:
        memory = np.frombuffer(buffer, np.uint8)
    except (BufferError, TypeError, ValueError):
        raise error(ValueError, f"expected a contiguous buffer, but got {type(buffer).__name__}.") from None
    nbytes = memory.size - offset if count < 0 else count * dtype.itemsize
    if offset < 0 or not 0 < nbytes <= memory.size - offset or nbytes % dtype.itemsize:
        wanted = f"{count} elements" if count >= 0 else "a whole number of elements"
        raise error(ValueError, f"a buffer of {memory.size} bytes does not hold {wanted} of {dtype} at byte {offset}.")
    result = borrow_array(memory[offset : offset + nbytes].view(dtype._numpy))
    return pinned_and_tracked(result, {"requires_grad": requires_grad})


def from_file(
    filename: str | os.PathLike[str], shared: bool | None = None, size: int | None = 0, **options: Unpack[Options]
) -> Tensor:
    """`size` elements of a file, mapped into memory. If `shared`, writes reach the file, which is made as needed."""
    check_options(options)
    dtype, (count,) = checked_dtype(options.get("dtype"), get_default_dtype()), checked_sizes((size or 0,))
    if count <= 0:
        with making_tensors_in(None):
            return empty(count, **options)
    nbytes = count * dtype.itemsize
    try:
        with open(filename, "a+b" if shared else "rb") as file:
            if shared and os.fstat(file.fileno()).st_size < nbytes:
                file.truncate(nbytes)
            mapped = mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY)
    except (OSError, OverflowError, ValueError) as fault:
        raise error(RuntimeError, f"cannot map {nbytes} bytes of {os.fspath(filename)!r}: {fault}.") from None
    return pinned_and_tracked(frombuffer(mapped, dtype=dtype).to(options.get("device") or "cpu"), options)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    """The field of a capsule that names its kind of number. NumPy knows no bfloat16, which so passes as uint16."""
    for name, offset in _CODE_OFFSETS.items():
        if _is_capsule_of(capsule, name):
            return ctypes.c_uint8.from_address(_address_in(capsule, name) + offset)
    raise error(RuntimeError, f"expected an array or a DLPack capsule that is still unused, but got {capsule!r}.")


@method
def __dlpack__(
    input: Tensor, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    if input.requires_grad:
        raise error(BufferError, "the tensor requires grad. Export `tensor.detach()` instead.")
    if stream not in (None, -1) and not input.is_cuda:
        raise error(ValueError, f"the CPU has no streams, but got {stream!r}.")
    is_bfloat, options = (
        input.dtype is dtypes.bfloat16,
        {"max_version": max_version, "dl_device": dl_device, "copy": copy},
    )
    plain = computed(input.view(dtypes.uint16) if is_bfloat else input)
    if plain.is_cuda:
        array = plain._data.as_cupy(plain._meta.shape, plain.dtype._numpy, plain._meta.strides)
        capsule = array.__dlpack__(stream=stream, **options)
    else:
        capsule = read(plain).__dlpack__(**options)
    if is_bfloat:
        _type_code(capsule).value = _BFLOAT
    return capsule


@method
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    if input.is_meta:
        raise error(ValueError, "a tensor on the meta device has no memory to export.")
    return (_CUDA, input.device.index or 0) if input.is_cuda else (_CPU, 0)


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule on the tensor's memory, which can be used once.

    >>> from_dlpack(to_dlpack(flow.ones(1)))
    tensor([1.])
    """
    tensor_argument(tensor)
    return __dlpack__(tensor.detach())


def from_dlpack(ext_tensor: Any, *, device: str | Device | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, or of a DLPack capsule.

    >>> from_dlpack(np.arange(2))
    tensor([0, 1])
    """
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        is_on_gpu = hasattr(ext_tensor, "__dlpack_device__") and ext_tensor.__dlpack_device__()[0] == _CUDA
        stream = {"stream": runtime.current_stream().ptr or 1} if is_on_gpu else {}  # 1 is the default stream
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0), **stream)
        except TypeError:  # an older library
            capsule = ext_tensor.__dlpack__(**stream)
    code, is_versioned = _type_code(capsule), _is_capsule_of(capsule, b"dltensor_versioned")
    if is_bfloat := code.value == _BFLOAT:
        code.value = _UNSIGNED
    where = tuple((ctypes.c_int32 * 2).from_address(ctypes.addressof(code) - _DEVICE_BEFORE_CODE))
    exporter: Any = types.SimpleNamespace(__dlpack__=lambda **options: capsule, __dlpack_device__=lambda: where)
    result = _borrowed_on_gpu(exporter, usable(where[1])) if where[0] == _CUDA else _borrowed(exporter, is_versioned)
    return asarray(result.view(dtypes.bfloat16) if is_bfloat else result, device=device, copy=copy)


def _borrowed_on_gpu(exporter: Any, gpu: Device) -> Tensor:
    array = runtime.cupy().from_dlpack(exporter)
    if min(array.strides, default=0) < 0:
        raise error(ValueError, f"strides {array.strides} are negative. Pass a copy of the array instead.")
    forbid_replay()
    meta = meta_of(array.shape, dtypes.of_numpy(array.dtype), gpu, [step // array.itemsize for step in array.strides])
    return handle(meta, BorrowedStorage(DeviceMemory(array.data, array.data.ptr, meta.nbytes)))


def _borrowed(exporter: Any, is_versioned: bool) -> Tensor:
    array = np.from_dlpack(exporter)
    if not is_versioned:  # such a capsule cannot say that it is writable, and NumPy assumes that it is not
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))
    return borrow_array(array)


def _on_own_memory(obj: Any, dtype: DType | None) -> Tensor | None:
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, np.ndarray):
        return borrow_array(obj)
    if hasattr(obj, "__dlpack__") or _is_capsule_of(obj, b"dltensor"):
        return from_dlpack(obj)
    if hasattr(obj, "untyped"):  # a storage
        return obj.untyped()._flat.view(dtype or getattr(obj, "dtype", dtypes.uint8))
    try:
        memoryview(obj)
    except TypeError:
        return None
    return None if isinstance(obj, np.generic) else frombuffer(obj, dtype=dtype or get_default_dtype())


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: str | Device | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`obj` as a tensor: on its own memory if `copy` is False, in new memory if True, and else as it suits.

    >>> asarray(np.arange(2), dtype=flow.float32)
    tensor([0., 1.])
    """
    dtype = None if dtype is None else as_dtype(dtype)
    shared = _on_own_memory(obj, dtype)
    where = None if device is None else usable(device)
    if copy is False and (shared is None or dtype not in (None, shared.dtype) or where not in (None, shared.device)):
        raise error(ValueError, f"this {type(obj).__name__} has to be copied. Leave `copy=False` out.")
    result = tensor(obj, dtype=dtype, device=device) if shared is None else shared.to(where, dtype, copy=bool(copy))
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()
