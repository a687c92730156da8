"""Copies of a tensor with another dtype, device or order in memory."""

from __future__ import annotations

import enum
import math
from typing import Any

from fluvial.core.device import META, usable
from fluvial.core.device import device as Device
from fluvial.core.dispatch import apply
from fluvial.core.errors import Unsupported, error
from fluvial.core.meta import meta_of
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor, handle, method, operand, tensor_argument
from fluvial.ir import dtypes, naming
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.primitives.creation import CONTIGUOUS, Order, cast, copy_of
from fluvial.primitives.joining import channels_last_order
from fluvial.primitives.transfer import transferred


class memory_format(enum.Enum):
    """How a tensor's dimensions nest in memory."""

    preserve_format = None
    contiguous_format = CONTIGUOUS
    channels_last = (-4, -2, -1, -3)
    channels_last_3d = (-5, -3, -2, -1, -4)

    def __repr__(self) -> str:
        return f"{naming.library}.{self.name}"

    __str__ = __repr__


MemoryFormat = memory_format
_CONTIGUOUS_FORMAT = MemoryFormat.contiguous_format  # an enum's attributes are slow to read
_PYTHON_DTYPES = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}
_LARGEST = {dtype: dtypes.largest(dtype) for dtype in dtypes.BY_NAME.values() if dtype.is_floating_point}


def as_dtype(given: Any) -> DType:
    """Python's number types stand for the dtypes that hold them."""
    dtype = _PYTHON_DTYPES.get(given) if isinstance(given, type) else given
    if isinstance(dtype, Unsupported):
        raise dtype.refusal()
    if not isinstance(dtype, DType):
        raise error(TypeError, f"dtype must be a fluvial.dtype, such as fluvial.float32, but got {given!r}.")
    return dtype


def checked_fill(value: Any, dtype: DType) -> Tensor:
    """A number as an operand, if `dtype` can hold it."""
    if isinstance(value, Tensor):
        value = value.item()
    number = operand(value)
    if dtype._kind is Kind.INTEGER:
        bits = 8 * dtype.itemsize
        # As in C, a negative number wraps into an unsigned type.
        low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if dtype.is_signed else (1 - 2**bits, 2**bits)
        fits = not value.imag and low <= value.real < high
    else:
        fits = dtype not in _LARGEST or not (value.imag or _LARGEST[dtype] < abs(value) < math.inf)
    if not fits:
        raise error(RuntimeError, f"{value} cannot be converted to {dtype} without overflow.")
    return number


def _checked_format(given: MemoryFormat) -> MemoryFormat:
    if type(given) is not MemoryFormat:
        raise error(TypeError, f"expected a memory format, such as fluvial.channels_last, but got {given!r}.")
    return given


def order_for(input: Tensor, requested: MemoryFormat | None) -> Order:
    order = None if requested is None else _checked_format(requested).value
    if order and len(order) != input.ndim:
        raise error(RuntimeError, f"{requested!r} needs {len(order)} dimensions, but the tensor has {input.ndim}.")
    return order


@method
def is_contiguous(input: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> bool:
    """Whether the elements fill their memory in the order of `memory_format`."""
    order, meta = _checked_format(memory_format).value, input._meta
    if not order:
        return meta.is_contiguous
    return len(order) == meta.ndim and meta.is_dense_in(order)


@method
def contiguous(input: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> Tensor:
    """The tensor itself if it is contiguous, or else a contiguous copy."""
    order = CONTIGUOUS if memory_format is _CONTIGUOUS_FORMAT else order_for(input, memory_format)
    is_in_order = input._meta.is_dense_in(order) if order else input._meta.is_contiguous
    return input if is_in_order else copy_of(input, order=order or CONTIGUOUS)


def formatted_like(result: Tensor, input: Tensor) -> Tensor:
    """`result` with its channels last if `input` has them there, and otherwise contiguous."""
    if input.ndim > 5 or not channels_last_order(input._meta):
        return contiguous(result)
    return contiguous(result, MemoryFormat.channels_last if input.ndim == 4 else MemoryFormat.channels_last_3d)


@method
def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """A copy, through which gradients flow.

    >>> flow.zeros(2, 3).t().clone().stride()
    (1, 3)
    """
    dtype = tensor_argument(input).dtype
    return apply(cast, input, attributes=(dtype, None if memory_format is None else order_for(input, memory_format)))


def parse_destination(args: tuple[Any, ...], device: Any, dtype: Any) -> tuple[Device | None, DType | None, list[bool]]:
    """The device, dtype and trailing flags of `to(dtype)`, `to(device, dtype)` and `to(tensor)`."""
    flags = []
    for arg in args:
        if isinstance(arg, DType | type | Unsupported) and dtype is None:
            dtype = arg
        elif isinstance(arg, Tensor) and device is dtype is None:
            device, dtype = arg.device, arg.dtype
        elif isinstance(arg, bool):
            flags.append(arg)
        elif isinstance(arg, str | int | Device) and device is None:
            device = arg
        elif arg is not None:
            raise error(TypeError, f"expected a tensor, or at most one device and one dtype, but got {args}.")
    return None if device is None else usable(device), None if dtype is None else as_dtype(dtype), flags


def _moved(input: Tensor, where: Device, waits: bool) -> Tensor:
    inner = input
    while inner._meta.layout is None and inner._level is not None:
        inner = inner._inner
    if inner._meta.layout is None:
        return transferred(input, where, waits)
    return input.to_global(inner._meta.layout.placement._on(where.type))


@method
def to(
    input: Tensor,
    *args: Any,
    device: str | Device | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """Convert to a dtype, a device, or those of another tensor. With nothing to change, it is the tensor itself.

    With `non_blocking`, a copy from pinned memory to the GPU is only queued.

    >>> flow.tensor([1.7]).to(flow.int64)
    tensor([1])
    """
    meta = input._meta
    if len(args) == 1 and type(args[0]) is DType and device is dtype is memory_format is None and not copy:
        return input if args[0] is meta.dtype else copy_of(input, args[0])
    where, dtype, flags = parse_destination(args, device, dtype)
    order = order_for(input, memory_format)
    is_in_order = order is None or is_contiguous(input, memory_format)  # type: ignore[arg-type]
    if copy or any(flags[1:]) or not is_in_order or dtype not in (None, meta.dtype):
        input = copy_of(input, dtype, order)
    if where is None or where is meta.device:
        return input
    if meta.device is META:
        raise error(NotImplementedError, "a tensor on the meta device has no data to copy. Use `empty_like`.")
    if where is not META:
        waits = not (non_blocking or any(flags[:1]))
        return _moved(input, where, waits)
    if input._level is not None:
        raise error(RuntimeError, "only a plain local tensor can move to the meta device.")
    return handle(meta_of(meta.shape, input.dtype, where, input._meta.strides), Storage(None))
