"""Tensors from Python and NumPy data."""

from __future__ import annotations

import builtins
import functools
import itertools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from fluvial.core import trees
from fluvial.core.device import device as Device
from fluvial.core.device import usable
from fluvial.core.dispatch import fresh
from fluvial.core.errors import error
from fluvial.core.host import borrow_array, read
from fluvial.core.meta import meta_of
from fluvial.core.promotion import default_of, promote_types
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, method
from fluvial.distributed.conversion import from_whole
from fluvial.distributed.defaults import GlobalMode, is_global_by_default
from fluvial.distributed.sbp import broadcast
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.creation import Options, check_options, checked_dtype, pinned_and_tracked

__all__ = ["as_tensor", "from_numpy", "tensor"]

_PYTHON_NUMBERS = {bool, int, float, complex}
_SEQUENCES = {list, tuple}
_MOST_DIMENSIONS = 64
_OVERFLOW = "an integer overflows int64. Pass floats instead."


def _innermost(data: Any) -> tuple[Any, set[type]]:
    """The items of nested lists and tuples, and their types."""
    items = data if type(data) in _SEQUENCES else [data]
    for _ in range(_MOST_DIMENSIONS):
        kinds = set(map(type, items))
        if kinds <= _PYTHON_NUMBERS or not any(issubclass(kind, list | tuple) for kind in kinds):
            return items, kinds
        items = list(itertools.chain.from_iterable(x if isinstance(x, list | tuple) else [x] for x in items))
    raise error(ValueError, f"the sequences are nested more than {_MOST_DIMENSIONS} deep.")


def _dtype_in(array: np.ndarray) -> DType:
    if dtypes.is_known(native := array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")):
        return dtypes.of_numpy(native)
    if array.dtype == object and all(isinstance(item, int) for item in array.flat):
        raise error(ValueError, _OVERFLOW)
    raise error(TypeError, f"expected numbers, but got data of {array.dtype}.")


def _natural_dtype(item: Any) -> DType:
    """Python's numbers have no width of their own."""
    if isinstance(item, Tensor):
        return item.dtype
    dtype = _dtype_in(np.asarray(item))
    return dtype if hasattr(item, "__array__") else default_of(dtype._kind)


def _readable(item: Any) -> Any:
    """As in PyTorch, a tensor of one element counts as a number, whatever its rank."""
    if not isinstance(item, Tensor):
        return item
    return item.item() if item.numel() == 1 else read(item)


def _as_array(data: Any, dtype: DType | None) -> tuple[np.ndarray, DType]:
    """`data` as an array, and the dtype that it should have."""
    if isinstance(data, np.ndarray):
        return data, checked_dtype(dtype, _dtype_in(data))
    items, kinds = _innermost(data)
    is_plain = kinds <= _PYTHON_NUMBERS
    if not is_plain and any(issubclass(kind, Tensor) for kind in kinds):
        data = trees.map_leaves(_readable, data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise error(ValueError, "the nested sequences have different lengths. Make them rectangular.") from None
    found = _dtype_in(array)
    natural = default_of(found._kind) if is_plain else functools.reduce(promote_types, {*map(_natural_dtype, items)})
    wanted = checked_dtype(dtype, natural)
    if complex in kinds and not wanted.is_complex:
        raise error(TypeError, f"complex numbers cannot be stored as {wanted}. Pass their real parts.")
    if wanted._kind is dtypes.Kind.INTEGER and wanted is not found and array.size:
        limits = np.iinfo(wanted._numpy)
        if not (array.min() >= (limits.min if wanted.is_signed else -limits.max) and array.max() <= limits.max):
            if dtype is None:
                raise error(ValueError, _OVERFLOW)
            raise error(RuntimeError, f"a value cannot be converted to {wanted} without overflow.")
    return array, wanted


def _copied(array: np.ndarray, dtype: DType) -> Tensor:
    result = fresh(meta_of(array.shape, dtype))
    memory = np.ndarray(array.shape, dtype._numpy, result._data)
    if array.dtype == dtype._numpy:
        memory[...] = array
    else:
        with np.errstate(all="ignore"):
            memory[...] = array.real if array.dtype.kind == "c" and dtype.is_floating_point else array
    return result


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of `data`: a number, nested sequences, an array or a tensor.

    With `placement` and `sbp`, every rank passes the whole value.

    >>> tensor([[1, 2.5]])
    tensor([[1.0000, 2.5000]])
    """
    check_options(options)
    if isinstance(data, Tensor):
        result = data.detach().to(options.get("dtype") or data.dtype, copy=True)
    else:
        result = _copied(*_as_array(data, options.get("dtype")))
        if state.recorder is not None and state.recorder.is_static:
            result = result.clone()  # each replay needs its own
    mode = state.default_device
    if type(mode) is GlobalMode and options.get("device") is None:
        result = from_whole(result, *mode.completed(options.get("placement"), options.get("sbp"), result.ndim))
    elif options.get("placement") is not None or options.get("sbp") is not None:
        result = from_whole(result, options.get("placement"), options.get("sbp"))
    elif options.get("device") is not None or mode is not None:
        result = result.to(usable(options.get("device")))
    return pinned_and_tracked(result, options)


def as_tensor(data: Any, dtype: DType | None = None, device: str | Device | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where that is possible.

    >>> x = flow.ones(1)
    >>> as_tensor(x) is x
    True
    """
    if device is None and state.default_device is not None:
        if is_global_by_default():
            return data.to(dtype=dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype)
        device = usable(None)
    if isinstance(data, np.ndarray):
        data = borrow_array(data)
    return data.to(device=device, dtype=dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


def from_numpy(ndarray: np.ndarray, /) -> Tensor:
    """A tensor on the array's own memory.

    >>> array = np.zeros(2)
    >>> _ = from_numpy(array).add_(1)
    >>> array
    array([1., 1.])
    """
    if not isinstance(ndarray, np.ndarray):
        raise error(TypeError, f"expected a NumPy array, but got {type(ndarray).__name__}. Use `tensor`.")
    return borrow_array(ndarray)


@method
def __array_wrap__(input: Tensor, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Tensor:
    """What NumPy computes from a tensor, as in `tensor * array`, is a tensor."""
    return borrow_array(np.asarray(array))


@method
def new_tensor(input: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    """`tensor`, with this tensor's dtype and device. From a global tensor it is broadcast on the same placement."""
    options["dtype"] = options.get("dtype") or input.dtype
    if options.get("placement") is None and options.get("device") is None and input.is_global:
        options["placement"], options["sbp"] = input.placement, options.get("sbp") or [broadcast] * len(input.sbp)
    elif options.get("placement") is None:
        options["device"] = options.get("device") or input.device
    return tensor(data, **options)


@method
def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element with a Python function of it. That is slow, and cannot be differentiated."""
    if input.requires_grad:
        raise error(RuntimeError, "the tensor requires grad. Use `tensor.detach().apply_(...)` instead.")
    if not builtins.callable(callable):
        raise error(TypeError, f"expected a function, but got {type(callable).__name__}.")
    return input.copy_(input.new_tensor(list(map(callable, input.flatten().tolist()))).view(input.shape))
