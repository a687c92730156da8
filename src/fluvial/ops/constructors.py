"""The old ways to make and name tensors: `Tensor(...)`, `FloatTensor(...)` and its kin, `new` and `type`."""

from __future__ import annotations

import functools
import numbers
from typing import Any, overload

from fluvial.core.device import device as Device
from fluvial.core.device import set_default_device
from fluvial.core.errors import error, published
from fluvial.core.meta import Size
from fluvial.core.promotion import get_default_dtype, set_default_dtype
from fluvial.core.tensor import Tensor, method
from fluvial.distributed.defaults import is_global_by_default
from fluvial.ir import dtypes, naming
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.creation import empty
from fluvial.ops.data import tensor
from fluvial.ops.storages import TypedStorage, is_storage

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "set_default_tensor_type", "typename",
]  # fmt: skip

_NAMES = {dtype: kind.__name__.replace("Storage", "Tensor") for dtype, kind in TypedStorage._by_dtype.items()}
_NAMES |= {dtype: f"UInt{8 * dtype.itemsize}Tensor" for dtype in (dtypes.uint16, dtypes.uint32, dtypes.uint64)}


def _constructed(args: tuple[Any, ...], dtype: DType, device: str | Device | None, **where: Any) -> Tensor:
    """From sizes, from a sequence of numbers, or as a view of a tensor or a storage. `where` may make it global."""
    if device is None and not where and not is_global_by_default():
        device = "cpu"  # as in PyTorch, whatever the default device
    if len(args) != 1 or isinstance(args[0], numbers.Number | Size):
        return empty(*args or (0,), dtype=dtype, device=device, **where)
    (source,) = args
    if is_storage(source) and not where:
        return empty(0, dtype=dtype, device=source.device).set_(source)
    if where or not isinstance(source, Tensor):
        return tensor(source, dtype=dtype, device=device, **where)
    if source.dtype is not dtype:
        raise error(TypeError, f"expected a tensor of {dtype}, but got one of {source.dtype}. Convert it with `to`.")
    return source.view(source.shape)


def _new(
    cls: type[Tensor], *args: Any, device: str | Device | None = None, placement: Any = None, sbp: Any = None
) -> Tensor:
    """`Tensor(2, 3)` is `empty(2, 3)`, `Tensor([2, 3])` holds those numbers, and `Tensor(x)` is a view of `x`."""
    dtype = args[0].dtype if args and isinstance(args[0], Tensor) else get_default_dtype()
    where = {} if placement is None and sbp is None else {"placement": placement, "sbp": sbp}
    result = _constructed(args, dtype, device, **where)
    result.__class__ = cls
    return result


method(staticmethod(_new), "__new__")


@method
def new(input: Tensor, *args: Any, device: str | Device | None = None) -> Tensor:
    """`Tensor(...)`, with this tensor's dtype and device."""
    return _constructed(args, input.dtype, device or input.device)


class _TensorType(type):
    """Calling such a class makes a tensor of its dtype, and every such tensor counts as an instance."""

    dtype: DType
    is_cuda = is_sparse = False

    def __call__(cls, *args: Any, device: str | Device | None = None) -> Tensor:
        return _constructed(args, cls.dtype, "cuda" if cls.is_cuda and device is None else device)

    def __instancecheck__(cls, instance: Any) -> bool:
        kind = "cuda" if cls.is_cuda else "cpu"
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.device.type == kind


@functools.cache
def tensor_type(dtype: DType, is_cuda: bool = False) -> Any:
    module = "fluvial.cuda" if is_cuda else "fluvial"
    doc = f"`Tensor(...)` for {dtype._name} on {'a GPU' if is_cuda else 'the CPU'}. Every such tensor is an instance."
    return _TensorType(_NAMES[dtype], (), {"dtype": dtype, "is_cuda": is_cuda, "__module__": module, "__doc__": doc})


BoolTensor, ByteTensor, CharTensor = map(tensor_type, (dtypes.bool, dtypes.uint8, dtypes.int8))
ShortTensor, IntTensor, LongTensor = map(tensor_type, (dtypes.int16, dtypes.int32, dtypes.int64))
HalfTensor, BFloat16Tensor = map(tensor_type, (dtypes.float16, dtypes.bfloat16))
FloatTensor, DoubleTensor = map(tensor_type, (dtypes.float32, dtypes.float64))


def _type_of(kind: Any) -> Any:
    """A dtype stays as it is."""
    if not isinstance(kind, str):
        return tensor_type(get_default_dtype()) if kind is Tensor else kind
    package, _, name = kind.rpartition(".")
    for dtype, known in _NAMES.items():
        if package.removesuffix(".cuda") in ("fluvial", "torch", "oneflow") and name == known:
            return tensor_type(dtype, package.endswith(".cuda"))
    raise error(ValueError, f"invalid type {kind!r}. Use a name such as 'fluvial.FloatTensor', or a dtype.")


@overload
def _type(input: Tensor) -> str: ...
@overload
def _type(input: Tensor, dtype: DType | type | str, non_blocking: bool = False) -> Tensor: ...
def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The name of this tensor's type, or the tensor converted to a dtype, or to a type by its class or name.

    >>> flow.ones(1).type(flow.LongTensor).type()
    'fluvial.LongTensor'
    """
    if dtype is None:
        return f"{naming.library}.{'' if input.is_cpu else f'{input.device.type}.'}{_NAMES[input.dtype]}"
    if not isinstance(kind := _type_of(dtype), _TensorType):
        return input.to(dtype=kind, non_blocking=non_blocking)
    device = None if input.is_meta else "cuda" if kind.is_cuda else "cpu"
    return input.to(device=device, dtype=kind.dtype, non_blocking=non_blocking)


published(_type, "type")
method(_type)


def set_default_tensor_type(t: Any, /) -> None:
    """`set_default_dtype`, by a type's class or name. A CUDA type also sets the default device."""
    if getattr(kind := _type_of(t), "is_cuda", False):
        set_default_device("cuda")
    set_default_dtype(getattr(kind, "dtype", kind))


def typename(obj: Any, /) -> str:
    """A tensor's type, or the full name of any other object's class.

    >>> typename(flow.ones(1)), typename(1)
    ('fluvial.FloatTensor', 'int')
    """
    if isinstance(obj, Tensor):
        return _type(obj)
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")
