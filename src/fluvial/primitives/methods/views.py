"""Functions that give views of a tensor. Each is a method too."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from fluvial.core.dispatch import ViewStep, apply_moved_views, apply_view
from fluvial.core.errors import error, published
from fluvial.core.meta import Meta, checked_dim, checked_sizes
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.primitives import views
from fluvial.primitives.creation import CONTIGUOUS, copy_of

# What a view's integers come to is remembered, since working it out costs as much as making the view.
_remembered = functools.lru_cache(1024)
_viewed_strides = _remembered(views.viewed_strides)


@_remembered
def _completed(shape: tuple[int, ...], input: Meta) -> tuple[int, ...]:
    """`shape`, with its -1 worked out."""
    numel, known = input.numel, math.prod(shape)
    if known == numel and (not shape or min(shape) >= 0):
        return shape
    if shape.count(-1) == 1 and min(shape) == -1 and known and numel % known == 0:
        return tuple([numel // -known if size == -1 else size for size in shape])
    raise error(
        RuntimeError,
        f"shape {list(shape)} is invalid for a tensor of shape {list(input.shape)}: the sizes must multiply to"
        f" {numel}, and one of them at most may be -1, if the others determine it.",
    )


def _either(positional: Sequence[Any], keyword: Sequence[int]) -> tuple[int, ...]:
    """The integers of a call such as `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if positional and keyword != ():
        raise error(TypeError, f"got both {positional} and {keyword}. Pass the integers once.")
    return checked_sizes(positional or (keyword,))


def _dim_from_back(input: Tensor, dim: int) -> int:
    ndim = tensor_argument(input).ndim
    if not ndim:
        raise error(IndexError, "a 0-d tensor has no dimension to work along. Use `item()` or `reshape(1)`.")
    return checked_dim(dim, ndim) - ndim


@method
def view(input: Tensor, *shape: Any, size: Sequence[int] | None = None, dtype: DType | None = None) -> Tensor:
    """The same memory with another shape, or read as another dtype.

    >>> flow.arange(4).view(2, -1)
    tensor([[0, 1],
            [2, 3]])
    """
    if size is not None or dtype is not None:
        shape += tuple(given for given in (size, dtype) if given is not None)
    if not shape:
        raise error(TypeError, "expected a shape or a dtype.")
    if type(shape[0]) is DType and len(shape) == 1:
        if input._offset % shape[0].itemsize:
            raise error(RuntimeError, f"the tensor does not start on a whole {shape[0]}. Clone it first.")
        return views.reinterpret(input, attributes=shape)
    return apply_view(views.reshape, input, (_completed(checked_sizes(shape), input._meta),))


@method
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] = ()) -> Tensor:
    """A view with another shape if the strides allow one, and otherwise a copy.

    >>> flow.arange(4).view(2, 2).t().reshape(-1)
    tensor([0, 2, 1, 3])
    """
    meta = tensor_argument(input)
    return _reshaped(input, _completed(_either(sizes, shape), meta))


def _reshaped(input: Tensor, shape: tuple[int, ...]) -> Tensor:
    if not input._meta.is_contiguous and _viewed_strides(input._meta, shape) is None:
        input = copy_of(input, order=CONTIGUOUS)
    return apply_view(views.reshape, input, (shape,))


@method
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`.

    >>> flow.zeros(2, 3, 4).flatten(1).shape
    fluvial.Size([2, 12])
    """
    shape = tensor_argument(input).shape
    start, end = checked_dim(start_dim, len(shape)), checked_dim(end_dim, len(shape))
    if start > end:
        raise error(RuntimeError, f"start_dim {start_dim} comes after end_dim {end_dim}. Swap them.")
    return input if shape and start == end else _reshaped(input, _merged(shape, start, end))


@_remembered
def _merged(shape: tuple[int, ...], start: int, end: int) -> tuple[int, ...]:
    return *shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]


@method
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Cut one dimension into several.

    >>> flow.zeros(2, 12).unflatten(1, (3, -1)).shape
    fluvial.Size([2, 3, 4])
    """
    dim = _dim_from_back(input, dim) + input.ndim
    shape, sizes = input._meta.shape, checked_sizes([sizes])
    known = math.prod(sizes)
    if sizes.count(-1) == 1 and known < 0:
        sizes = tuple(shape[dim] // -known if size == -1 else size for size in sizes)
    if not sizes or min(sizes) < 0 or math.prod(sizes) != shape[dim]:
        raise error(RuntimeError, f"sizes {list(sizes)} do not multiply to {shape[dim]}, the size of dimension {dim}.")
    return apply_view(views.reshape, input, ((*shape[:dim], *sizes, *shape[dim + 1 :]),))


@method
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1.

    >>> flow.zeros(3).unsqueeze(-1).shape
    fluvial.Size([3, 1])
    """
    shape = tensor_argument(input).shape
    dim = checked_dim(dim, len(shape) + 1)
    return apply_view(views.reshape, input, ((*shape[:dim], 1, *shape[dim:]),))


@method
def squeeze(
    input: Tensor, dim: int | Sequence[int] | None = None, *, axis: int | Sequence[int] | None = None
) -> Tensor:
    """Drop the dimensions of size 1, or those of them that `dim` names.

    >>> flow.zeros(1, 3, 1).squeeze(0).shape
    fluvial.Size([3, 1])
    """
    shape = tensor_argument(input).shape
    if axis is not None:
        if dim is not None:
            raise error(TypeError, "got both `dim` and `axis`, which are the same. Pass one.")
        dim = axis
    if dim is None or isinstance(dim, (tuple, list)):
        dims = tuple(range(len(shape)) if dim is None else [checked_dim(one, len(shape)) for one in dim])
        if len(set(dims)) < len(dims):
            raise error(RuntimeError, f"a dimension appears more than once in {dim}.")
    else:
        dims = (checked_dim(dim, len(shape)),)  # type: ignore[arg-type]
    return apply_view(views.reshape, input, (_squeezed(shape, dims),))


@_remembered
def _squeezed(shape: tuple[int, ...], dims: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for dim, size in enumerate(shape) if size != 1 or dim not in dims)


@method
def expand(input: Tensor, *sizes: Any, size: Sequence[int] = ()) -> Tensor:
    """Repeat dimensions of size 1 without copying. -1 keeps a size.

    >>> flow.zeros(3, 1).expand(2, -1, 4).stride()
    (0, 1, 0)
    """
    return apply_view(views.expand, input, (_with_sizes_kept(_either(sizes, size), input._meta.shape),))


@_remembered
def _with_sizes_kept(shape: tuple[int, ...], own: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(own[dim] if n == -1 and -dim <= len(own) else n for dim, n in enumerate(shape, -len(shape)))


@method
def permute(input: Tensor, *order: Any, dims: Sequence[int] = ()) -> Tensor:
    """Reorder the dimensions.

    >>> flow.zeros(2, 3, 4).permute(2, 0, 1).shape
    fluvial.Size([4, 2, 3])
    """
    return apply_view(views.permute, input, (_permutation(tensor_argument(input).ndim, _either(order, dims)),))


@_remembered
def _permutation(ndim: int, given: tuple[int, ...]) -> tuple[int, ...]:
    order = tuple([checked_dim(dim, ndim) - ndim for dim in given])
    if len(order) != ndim or len(set(order)) != ndim:
        raise error(RuntimeError, f"{list(given)} must name each of the tensor's {ndim} dimensions once.")
    return order


@method
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions.

    >>> flow.zeros(2, 3, 4).transpose(0, -1).shape
    fluvial.Size([4, 3, 2])
    """
    ndim = tensor_argument(input).ndim
    return apply_view(views.permute, input, (_swap(ndim, checked_dim(dim0, ndim), checked_dim(dim1, ndim)),))


@_remembered
def _swap(ndim: int, first: int, second: int) -> tuple[int, ...]:
    return tuple({first: second, second: first}.get(dim, dim) - ndim for dim in range(ndim))


@method
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix.

    >>> flow.zeros(2, 3).t().shape
    fluvial.Size([3, 2])
    """
    ndim = tensor_argument(input).ndim
    if ndim > 2:
        raise error(RuntimeError, f"expected at most 2 dimensions, but got {ndim}. Use `transpose` or `mT`.")
    return apply_view(views.permute, input, ((-1, -2) if ndim == 2 else (),))


def T(input: Tensor) -> Tensor:
    """The tensor with its dimensions reversed."""
    return apply_view(views.permute, input, (tuple(range(-1, -input.ndim - 1, -1)),))


def mT(input: Tensor) -> Tensor:
    """The tensor with its last two dimensions swapped."""
    if input._meta.ndim < 2:
        raise error(RuntimeError, f"expected a matrix or a batch of them, but got {input.ndim} dimensions.")
    return apply_view(views.permute, input, ((-1, -2),))


method(property(T), "T")
method(property(mT), "mT")


@method
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension.

    >>> flow.arange(6).view(2, 3).select(1, -1)
    tensor([2, 5])
    """
    dim, index = _dim_from_back(input, dim), index if type(index) is int else checked_sizes([[index]])[0]
    return apply_moved_views(input, (selecting(input._meta, dim, index),))


def selecting(input: Meta, dim: int, index: int) -> ViewStep:
    """The step that takes the slice at `index` along `dim`, which counts from the back."""
    size = input.shape[dim]
    if not -size <= index < size:
        raise error(IndexError, f"index {index} is out of bounds for dimension {dim + input.ndim} with size {size}.")
    return views.select, (dim, index % size), 0


@method
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements from `start` along `dim`.

    >>> flow.arange(5).narrow(0, -3, 2)
    tensor([2, 3])
    """
    if not tensor_argument(input).ndim:
        raise error(RuntimeError, "a 0-d tensor cannot be narrowed. Use `reshape(1)` first.")
    if isinstance(start, Tensor) and (start.ndim or start.dtype._kind is not Kind.INTEGER):
        raise error(RuntimeError, f"`start` must be an int or a 0-d tensor of one, but got {start._meta}.")
    dim, (start, length) = _dim_from_back(input, dim), checked_sizes((start, length))
    size = input._meta.shape[dim]
    if not -size <= start <= size:
        raise error(IndexError, f"start {start} is out of range: expected one in [{-size}, {size}].")
    start += size if start < 0 else 0
    if not 0 <= length <= size - start:
        raise error(RuntimeError, f"length {length} from start {start} does not fit a dimension of size {size}.")
    return apply_moved_views(input, ((views.slice_, (dim, start, length, 1), 0),))


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into parts of one size, of which the last may be smaller, or of the listed sizes.

    >>> flow.arange(5).split(2)
    (tensor([0, 1]), tensor([2, 3]), tensor([4]))
    """
    if not tensor_argument(tensor).ndim:
        raise error(RuntimeError, "a 0-d tensor cannot be split. Use `reshape(1)` first.")
    dim = _dim_from_back(tensor, dim)
    total, sizes = tensor._meta.shape[dim], checked_sizes([split_size_or_sections])
    if not isinstance(split_size_or_sections, tuple | list) and sizes[0] >= (1 if total else 0):
        sizes = tuple(min(sizes[0], total - start) for start in range(0, total, sizes[0] or 1)) or (0,)
    if min(sizes, default=0) < 0 or sum(sizes) != total:
        raise error(RuntimeError, f"a dimension of size {total} cannot be split by {split_size_or_sections}.")
    return views.split(tensor, attributes=(dim, sizes)) if sizes else ()


def _split(input: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive parts along `dim`: each of `split_size` but perhaps the last, or of those sizes."""
    return split(input, split_size, dim)


published(_split, "split")
method(_split)


@method
def detach(input: Tensor) -> Tensor:
    """The same memory, outside every tape.

    >>> flow.ones(1, requires_grad=True).detach().requires_grad
    False
    """
    return views.detach(input)
