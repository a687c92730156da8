"""Where tensors meet NumPy and Python: sharing memory, and reading values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fluvial.backends.cuda.failures import on_host
from fluvial.core.device import CPU, META
from fluvial.core.dispatch import data_of, refresh
from fluvial.core.errors import error, published
from fluvial.core.meta import Meta, meta_of
from fluvial.core.state import forbid_replay, state
from fluvial.core.storage import BorrowedStorage, Storage
from fluvial.core.tensor import Tensor, handle, method, operand
from fluvial.ir import dtypes


def borrow_array(array: np.ndarray) -> Tensor:
    """`share_array`, for an array that someone else goes on using."""
    forbid_replay()  # a later call might bring another array
    return share_array(array, BorrowedStorage)


@functools.lru_cache(maxsize=256)
def _dense_meta(shape: tuple[int, ...], strides: tuple[int, ...], numpy_dtype: np.dtype[Any]) -> Meta | None:
    """For the usual array, whose strides are the default ones. The cache also keeps the meta alive."""
    meta = meta_of(shape, dtypes.of_numpy(numpy_dtype)) if dtypes.is_known(numpy_dtype) else None
    return meta if meta and strides == tuple(stride * numpy_dtype.itemsize for stride in meta.strides) else None


def share_array(array: np.ndarray, kind: type[Storage] = Storage) -> Tensor:
    """A tensor on `array`'s own memory."""
    if array.flags.c_contiguous and (meta := _dense_meta(array.shape, array.strides, array.dtype)):
        return handle(meta, kind(np.asarray(array).reshape(-1).view(np.uint8)))
    if not dtypes.is_known(array.dtype):
        if not array.dtype.isnative:
            raise error(ValueError, "the array is not in native byte order. Convert it with `astype` first.")
        raise error(TypeError, f"arrays of {array.dtype} cannot be tensors. Use a boolean or numeric dtype.")
    dtype = dtypes.of_numpy(array.dtype)
    if array.size and any(step < 0 or step % dtype.itemsize for step, n in zip(array.strides, array.shape) if n > 1):
        raise error(
            ValueError, f"strides {array.strides} are negative, or not whole elements. Pass `array.copy()` instead."
        )
    strides = [max(step, 0) // dtype.itemsize for step in array.strides] if array.size else None
    meta = meta_of(array.shape, dtype, strides=strides)
    if array.flags.c_contiguous:
        flat = array.reshape(-1)
    else:
        first = array[(slice(0, 1),) * array.ndim].reshape(1).view(np.uint8)
        flat = np.lib.stride_tricks.as_strided(first, (meta.nbytes,), (1,), writeable=array.flags.writeable)
    return handle(meta, kind(flat.view(np.ndarray).view(np.uint8)))


def computed(tensor: Tensor) -> Tensor:
    """A plain local tensor with `tensor`'s value, which by now has been computed."""
    while refresh(tensor)._level is not None:
        tensor = tensor._level.unwrap_to_read(tensor)  # type: ignore[union-attr]
    if tensor._meta.device is META:
        raise error(RuntimeError, "a tensor on the meta device has no data to read. Make it on the CPU instead.")
    if state.recorder is not None:
        state.recorder.before_reading(tensor)
    data_of(tensor)
    return tensor


def read(tensor: Tensor) -> np.ndarray:
    """`tensor`'s value as an array, which shares its memory if it is local and on the CPU."""
    tensor = computed(tensor)
    meta = tensor._meta
    if not meta.numel:
        return np.empty(meta.shape, meta.dtype._numpy)
    strides = [stride * meta.dtype.itemsize for stride in meta.strides]
    memory = np.asarray(tensor._data) if meta.device is CPU else on_host(tensor._data[: meta.nbytes])
    return np.ndarray(meta.shape, meta.dtype._numpy, memory, 0, strides)


def run_time_input(produce: Callable[[], Any]) -> Tensor:
    """`produce()`, a number or a new array, as a tensor. A static plan calls it again for every replay.

    It has to give the same type, shape and dtype each time.
    """
    if state.recorder is not None:
        state.recorder.before_producing()
    value = produce()
    tensor = share_array(value) if isinstance(value, np.ndarray) else operand(value)
    if state.recorder is not None:
        state.recorder.note_producer(tensor, produce)
    return tensor


def depends_on(read: Callable[[], Any]) -> None:
    """A static plan that is being traced holds only for as long as `read()` gives what it gives now."""
    if state.recorder is not None:
        state.recorder.note_condition(read)


def item(input: Tensor) -> Any:
    """The value of a tensor of one element, as a Python number."""
    if input._meta.numel != 1:
        raise error(RuntimeError, f"a tensor of {input._meta.numel} elements is not one number. Use `tolist`.")
    return read(input).item()


def tolist(input: Tensor) -> Any:
    """The values, as nested lists of Python numbers."""
    return read(input).tolist()


def numpy(input: Tensor, *, force: bool = False) -> np.ndarray:
    """An array on the same memory; for a global tensor, a copy of the whole. bfloat16 is `ml_dtypes`'s."""
    if refresh(input)._node is not None and state.grad_enabled and not force:
        raise error(RuntimeError, "the tensor requires grad. Use `tensor.detach().numpy()` instead.")
    if input.is_cuda and not force and input._meta.layout is None:
        raise error(TypeError, f"the tensor is on {input.device}. Use `tensor.cpu()` to copy it to the host first.")
    return read(input)


def data_ptr(input: Tensor) -> int:
    """The address of the first element."""
    if input.is_cuda:
        return int(computed(input)._data.address)
    return 0 if input._meta.device is META else read(input).ctypes.data


def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    return np.array(numpy(input), dtype, copy=copy)


def __bool__(input: Tensor) -> bool:
    if input._meta.numel != 1:
        raise error(RuntimeError, f"the truth of {input._meta.numel} values is ambiguous. Use `any` or `all`.")
    return bool(item(input))


def _only_element(input: Tensor, kind: type) -> Any:
    if input._meta.numel != 1:
        raise error(ValueError, f"only a tensor of one element is a number, but this has {input._meta.numel}.")
    value = item(input)
    if kind is not complex and type(value) is complex:
        if value.imag:
            raise error(RuntimeError, f"{value} is not a real number. Take its real part first.")
        value = value.real
    try:
        return kind(value)
    except (OverflowError, ValueError) as fault:
        raise error(type(fault), f"{fault}.") from None


def __int__(input: Tensor) -> int:
    return _only_element(input, int)


def __float__(input: Tensor) -> float:
    return _only_element(input, float)


def __complex__(input: Tensor) -> complex:
    return _only_element(input, complex)


def __index__(input: Tensor) -> int:
    if input._meta.numel != 1 or dtypes.is_inexact(input._meta.dtype):
        raise error(TypeError, f"only an integer tensor of one element is an index, but this is {input._meta}.")
    return int(item(input))


for _function in item, tolist, numpy, data_ptr, __array__, __bool__, __int__, __float__, __complex__, __index__:
    published(method(_function), _function.__name__)
