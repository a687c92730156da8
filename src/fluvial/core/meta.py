"""All that is known about a tensor without its data. Equal metas are one object, so plans are cheap to look up."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from fluvial.backends.allocator import SMALL
from fluvial.core.device import CPU, backend_of
from fluvial.core.device import device as Device
from fluvial.core.errors import error
from fluvial.ir import dtypes, naming
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import Operand, Temporary, contiguous_strides, span

if TYPE_CHECKING:
    from fluvial.distributed.layout import Layout

MAX_DIMS = 64
_SEQUENCES = tuple, list  # `tuple | list` would be built on every call
_MAX_BYTES = 2**63 - 1


class Size(tuple[int, ...]):
    """A tensor's shape.

    >>> Size([2, 3, 4])[1:]
    fluvial.Size([3, 4])
    """

    __slots__ = ()

    def __new__(cls, sizes: Iterable[int] = ()) -> Size:
        return tuple.__new__(cls, map(operator.index, sizes))

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return tuple.__new__(Size, item) if type(item) is tuple else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, tuple):
            return NotImplemented
        joined = (*other, *self)
        return Size(joined) if all(type(size) is int for size in other) else joined

    def __mul__(self, count: Any) -> Size:
        return Size(tuple.__mul__(self, count))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"{naming.library}.Size({list(self)})"


class Meta:
    """Made by `meta_of`, and never changed."""

    __slots__ = (
        "__weakref__", "allocate", "device", "dtype", "is_contiguous", "is_dense", "is_number", "is_small", "layout",
        "nbytes", "ndim", "numel", "shape", "size", "strides",
    )  # fmt: skip

    def __init__(
        self,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DType,
        device: Device,
        layout: Layout | None,
        is_number: bool,
    ) -> None:
        self.shape, self.strides, self.dtype, self.device = shape, strides, dtype, device
        self.layout = layout  # of a global tensor
        self.is_number = is_number  # a Python number, which promotes weakly
        self.size = Size(shape)
        self.ndim, self.numel = len(shape), math.prod(shape)
        self.nbytes = span(shape, strides) * dtype.itemsize
        self.allocate: Callable[[int], Any] = backend_of(device).allocate
        self.is_small = device is CPU and self.nbytes < SMALL  # so that NumPy's allocator serves it
        if self.ndim > MAX_DIMS:
            raise error(RuntimeError, f"a tensor has at most {MAX_DIMS} dimensions, but this one has {self.ndim}.")
        if min(shape, default=0) < 0:
            raise error(RuntimeError, f"sizes cannot be negative, but got {list(shape)}.")
        if math.prod(size or 1 for size in shape) * dtype.itemsize > _MAX_BYTES:
            raise error(RuntimeError, f"the size of a tensor of shape {list(shape)} overflows 64 bits.")
        if max(strides, default=0) * dtype.itemsize > _MAX_BYTES:
            raise error(RuntimeError, f"the strides {list(strides)} overflow 64 bits, in bytes.")
        self.is_contiguous = self.is_dense_in(range(self.ndim))
        self.is_dense = self.is_contiguous or self.is_dense_in(sorted(range(self.ndim), key=lambda d: -strides[d]))

    def is_dense_in(self, order: Sequence[int]) -> bool:
        """Whether the elements fill their memory, with the dimensions nested in `order`, outermost first."""
        expected = 1
        for dim in reversed(order):
            if self.shape[dim] != 1 and self.strides[dim] != expected:
                return self.numel == 0
            expected *= self.shape[dim]
        return True

    def view(self, shape: Sequence[int], strides: Sequence[int]) -> Meta:
        return meta_of(shape, self.dtype, self.device, strides)

    def fresh(self, shape: Sequence[int], dtype: DType | None = None, order: Sequence[int] | None = None) -> Meta:
        """A new dense tensor on the same device."""
        return meta_of(shape, dtype or self.dtype, self.device, None if order is None else strides_in(shape, order))

    def with_layout(self, layout: Layout | None) -> Meta:
        device = self.device if layout is None else layout.placement._device
        return meta_of(self.shape, self.dtype, device, self.strides, layout)

    def on(self, device: Device) -> Meta:
        return meta_of(self.shape, self.dtype, device, self.strides)

    def operand(self, buffer: int | Temporary, offset: int = 0) -> Operand:
        return Operand(buffer, self.dtype, self.shape, self.strides, offset)

    def __repr__(self) -> str:
        return f"{self.dtype._name}{list(self.shape)}"


_metas: weakref.WeakValueDictionary[tuple[Any, ...], Meta] = weakref.WeakValueDictionary()


def meta_of(
    shape: Sequence[int],
    dtype: DType,
    device: Device = CPU,
    strides: Sequence[int] | None = None,
    layout: Layout | None = None,
    is_number: bool = False,
) -> Meta:
    strides = contiguous_strides(shape) if strides is None else tuple(strides)
    key = tuple(shape), strides, dtype, device, layout, is_number
    return _metas.get(key) or _metas.setdefault(key, Meta(*key))


NUMBER_METAS = {
    kind: meta_of((), dtype, is_number=True)
    for kind, dtype in {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}.items()
}


def strides_in(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Dense strides, with the dimensions nested in `order`, outermost first."""
    nested = dict(zip(order, contiguous_strides([shape[dim] for dim in order])))
    return tuple(nested[dim] for dim in range(len(shape)))


def memory_order(shape: Sequence[int], metas: Sequence[Meta]) -> list[int]:
    """The nesting of `shape`'s dimensions that follows the memory of operands broadcast to it.

    As in PyTorch, earlier operands decide, and a broadcast dimension has no say.
    """
    order = list(range(len(shape)))
    if all(meta.is_contiguous for meta in metas):
        return order
    operands = [broadcast_strides(meta, shape) for meta in metas]

    def nests_outside(a: int, b: int) -> bool | None:
        for strides in operands:
            if strides[a] and strides[b]:
                if strides[a] != strides[b]:
                    return strides[a] > strides[b]
                if shape[a] > shape[b]:
                    return True
        return None

    for start in reversed(range(len(shape) - 1)):
        moving = start
        for place in range(start + 1, len(shape)):
            verdict = nests_outside(order[place], order[moving])
            if verdict:
                order[place], order[moving], moving = order[moving], order[place], place
            elif verdict is not None:
                break
    return order


def broadcast_strides(meta: Meta, shape: Sequence[int]) -> tuple[int, ...]:
    lead = len(shape) - meta.ndim
    own = (stride if size == full else 0 for size, stride, full in zip(meta.shape, meta.strides, shape[lead:]))
    return (0,) * lead + tuple(own)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                raise error(
                    RuntimeError,
                    f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast: the size"
                    f" {result[dim]} must match the size {size} at dimension {dim}, or one of them must be 1.",
                )
    return tuple(result)


def checked_dim(dim: int, ndim: int) -> int:
    """`dim` counted from the front. A 0-d tensor accepts 0 and -1."""
    if type(dim) is not int:
        if isinstance(dim, bool) or not hasattr(dim, "__index__"):
            raise error(TypeError, f"a dimension must be an int, but got {dim!r}.")
        dim = operator.index(dim)
    count = ndim or 1
    if not -count <= dim < count:
        raise error(IndexError, f"dimension {dim} is out of range: expected one in [{-count}, {count - 1}].")
    return dim % count


def checked_sizes(sizes: Sequence[Any]) -> tuple[int, ...]:
    """The integers of a call such as `f(2, 3)` or `f((2, 3))`."""
    if len(sizes) == 1 and isinstance(sizes[0], _SEQUENCES):
        sizes = sizes[0]
    for size in sizes:
        if type(size) is not int:
            break
    else:
        return tuple(sizes)
    try:
        return tuple(map(operator.index, sizes))
    except TypeError:
        raise error(TypeError, f"expected integers, but got {tuple(sizes)!r}.") from None
