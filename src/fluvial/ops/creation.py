"""Functions that make tensors of a given shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from fluvial.core.device import device as Device
from fluvial.core.device import usable
from fluvial.core.errors import Unsupported, error
from fluvial.core.meta import checked_sizes, meta_of
from fluvial.core.promotion import default_of, get_default_dtype
from fluvial.core.shortcuts import shortcut
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, blank, method, operand, tensor_argument
from fluvial.distributed.conversion import global_blank, laid_out
from fluvial.distributed.defaults import GlobalMode
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.forms import with_out
from fluvial.ops.memory import layout as Layout
from fluvial.primitives import creation
from fluvial.primitives.creation import blank_like, indices_along
from fluvial.primitives.methods.conversion import MemoryFormat, as_dtype, checked_fill, order_for
from fluvial.primitives.mutation import write

__all__ = [
    "empty", "empty_like", "empty_strided", "eye", "full", "full_like", "ones", "ones_like", "scalar_tensor", "zero_",
    "zeros", "zeros_like",
]  # fmt: skip


class Options(TypedDict, total=False):
    """What every factory takes. `placement` with `sbp` makes a global tensor, in place of `device`."""

    dtype: DType | None
    device: str | Device | None
    requires_grad: bool
    layout: Layout | None
    pin_memory: bool
    placement: Any
    sbp: Any


# Gives a tensor like its first argument, in the dtype that is its second.
Maker = Callable[[Tensor, DType], Tensor]


def checked_dtype(dtype: DType | None, default: DType) -> DType:
    return default if dtype is None else as_dtype(dtype)


def check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise error(TypeError, f"got an unexpected keyword argument {unknown.pop()!r}.")
    if isinstance(layout := options.get("layout"), Unsupported):
        raise layout.refusal()
    if not isinstance(layout, Layout | None):
        raise error(TypeError, f"layout must be fluvial.strided, but got {layout!r}.")
    if options.get("placement") is not None and options.get("device") is not None:
        raise error(TypeError, "got both `device` and `placement`. A placement names its own devices.")


def made(make: Maker, like: Tensor | tuple[int, ...], default_dtype: DType, options: Options) -> Tensor:
    """Apply a factory's options around `make`. `like` is a shape, or a tensor to take after."""
    if options:
        check_options(options)
    placement, sbp, device = options.get("placement"), options.get("sbp"), options.get("device")
    is_global = placement is not None or sbp is not None
    mode = state.default_device
    if type(mode) is GlobalMode and device is None and (is_global or not isinstance(like, Tensor)):
        ndim = like.ndim if isinstance(like, Tensor) else len(like)
        (placement, sbp), is_global = mode.completed(placement, sbp, ndim), True
    if is_global:
        like = global_blank(like.shape if isinstance(like, Tensor) else like, placement, sbp)
    elif not isinstance(like, Tensor):
        like = blank(like, usable(device))
    elif device is not None and usable(device) is not like.device:
        like = blank(like._meta.shape, usable(device))
    result = make(like, checked_dtype(options.get("dtype"), default_dtype))
    if is_global:
        result = laid_out(result, placement, sbp)
    return pinned_and_tracked(result, options)


def pinned_and_tracked(result: Tensor, options: Options) -> Tensor:
    """Each only if the options ask for it."""
    if options.get("pin_memory"):
        result = result.pin_memory()
    if not options.get("requires_grad"):
        return result
    if not dtypes.is_inexact(result.dtype):
        raise error(RuntimeError, f"only floating point and complex tensors can require grad, not {result.dtype}.")
    return result.requires_grad_()


def _filler(value: Any, memory_format: MemoryFormat | None = MemoryFormat.contiguous_format) -> Maker:
    def fill(like: Tensor, dtype: DType) -> Tensor:
        return creation.full_like(like, checked_fill(value, dtype), attributes=(dtype, order_for(like, memory_format)))

    return fill


def shape_of(sizes: Sequence[Any], size: Sequence[int] | None) -> tuple[int, ...]:
    """The shape in a call such as `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if bool(sizes) == (size is not None):
        raise error(TypeError, "expected the size once, as integers or as a sequence of them.")
    return checked_sizes(sizes or [size])


@shortcut
@with_out
def full(size: Sequence[int], fill_value: complex, **options: Unpack[Options]) -> Tensor:
    """A tensor filled with one number, whose kind gives the dtype.

    >>> full((2,), 7)
    tensor([7, 7])
    """
    return made(_filler(fill_value), checked_sizes([size]), default_of(operand(fill_value).dtype._kind), options)


@shortcut
@with_out
def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros.

    >>> zeros(2)
    tensor([0., 0.])
    """
    return made(_filler(0), shape_of(sizes, size), get_default_dtype(), options)


@shortcut
@with_out
def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones.

    >>> ones(2, dtype=flow.bool)
    tensor([True, True])
    """
    return made(_filler(1), shape_of(sizes, size), get_default_dtype(), options)


@shortcut
@with_out
def empty(
    *sizes: Any,
    size: Sequence[int] | None = None,
    memory_format: MemoryFormat = MemoryFormat.contiguous_format,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor whose values are not to be relied on.

    >>> empty(2, 3).shape
    fluvial.Size([2, 3])
    """
    return made(_filler(0, memory_format), shape_of(sizes, size), get_default_dtype(), options)


@shortcut
def full_like(
    input: Tensor, fill_value: complex, *, memory_format: MemoryFormat | None = None, **options: Unpack[Options]
) -> Tensor:
    """A tensor like `input`, filled with one number.

    >>> full_like(flow.arange(2), 0.5)
    tensor([0, 0])
    """
    return made(_filler(fill_value, memory_format), input, tensor_argument(input).dtype, options)


@shortcut
def zeros_like(input: Tensor, *, memory_format: MemoryFormat | None = None, **options: Unpack[Options]) -> Tensor:
    """Zeros, like `input`.

    >>> zeros_like(flow.arange(2))
    tensor([0, 0])
    """
    return full_like(input, 0, memory_format=memory_format, **options)


@shortcut
def ones_like(input: Tensor, *, memory_format: MemoryFormat | None = None, **options: Unpack[Options]) -> Tensor:
    """Ones, like `input`.

    >>> ones_like(flow.arange(2))
    tensor([1, 1])
    """
    return full_like(input, 1, memory_format=memory_format, **options)


@shortcut
def empty_like(input: Tensor, *, memory_format: MemoryFormat | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor like `input`, whose values are not to be relied on.

    >>> empty_like(flow.arange(2)).dtype
    fluvial.int64
    """
    return full_like(input, 0, memory_format=memory_format, **options)


def shaped_like(input: Tensor, shape: Sequence[int]) -> Tensor:
    """Something to make tensors like: it has `shape`, and is batched or global if `input` is."""
    return blank_like(input, attributes=(tuple(shape),))


@method
@shortcut
def new_full(input: Tensor, size: Sequence[int], fill_value: complex, **options: Unpack[Options]) -> Tensor:
    """`full`, with this tensor's dtype and device."""
    return made(_filler(fill_value), shaped_like(input, checked_sizes([size])), input.dtype, options)


@method
@shortcut
def new_zeros(input: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """`zeros`, with this tensor's dtype and device."""
    return new_full(input, shape_of(sizes, size), 0, **options)


@method
@shortcut
def new_ones(input: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """`ones`, with this tensor's dtype and device."""
    return new_full(input, shape_of(sizes, size), 1, **options)


@method
@shortcut
def new_empty(input: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """`empty`, with this tensor's dtype and device."""
    return new_full(input, shape_of(sizes, size), 0, **options)


def _strided(make: Callable[..., Tensor], size: Sequence[int], stride: Sequence[int], options: Options) -> Tensor:
    """A tensor of its own, with those strides, on as many elements from `make` as they span."""
    shape, strides = checked_sizes([size]), checked_sizes([stride])
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise error(RuntimeError, f"expected a stride of 0 or more for each of {list(shape)}, but got {list(strides)}.")
    if options.get("placement") is not None or (type(state.default_device) is GlobalMode and "device" not in options):
        spread = make(shape, **options)
        if spread.is_global:  # its strides are only logical
            spread._meta = spread._meta.view(shape, strides).with_layout(spread._meta.layout)
            return spread
    flat = make(meta_of(shape, dtypes.uint8, strides=strides).nbytes, **options)
    return alias(flat.detach().as_strided(shape, strides)).requires_grad_(flat.requires_grad)


def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """`empty`, with the given strides.

    >>> empty_strided((2, 3), (1, 2)).stride()
    (1, 2)
    """
    return _strided(empty, size, stride, options)


@method
def new_empty_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """`empty_strided`, with this tensor's dtype and device."""
    return _strided(input.new_empty, size, stride, options)


def scalar_tensor(s: complex, **options: Unpack[Options]) -> Tensor:
    """A 0-d tensor, of the default dtype whatever the number's kind.

    >>> scalar_tensor(2)
    tensor(2.)
    """
    return made(_filler(s), (), get_default_dtype(), options)


@with_out
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """The identity matrix.

    >>> eye(1, 2)
    tensor([[1., 0.]])
    """

    def diagonal(like: Tensor, dtype: DType) -> Tensor:
        return (indices_along(like, 0) == indices_along(like, 1)).to(dtype)

    return made(diagonal, checked_sizes((n, n if m is None else m)), get_default_dtype(), options)


@method
def copy_(input: Tensor, other: Tensor, non_blocking: bool = False) -> Tensor:
    """Write `other`, broadcast and converted, into this tensor."""
    if non_blocking and input.is_cuda and isinstance(other, Tensor):
        other = other.to(input.device, non_blocking=True)
    return write(input, operand(other))


@method
def fill_(input: Tensor, value: Any) -> Tensor:
    """Set every element to a number, or to the value of a 0-d tensor."""
    if isinstance(value, Tensor) and value.ndim:
        raise error(RuntimeError, f"expected a number or a 0-d tensor, but got {list(value.shape)}. Use `copy_`.")
    return write(input, value if isinstance(value, Tensor) else checked_fill(value, input.dtype))


@method
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero.

    >>> zero_(flow.ones(1))
    tensor([0.])
    """
    tensor_argument(input)
    return fill_(input, 0)
