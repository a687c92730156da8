"""Gathering and scattering by tensors of indices."""

from __future__ import annotations

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.creation import full_like
from fluvial.ops.forms import op, pointwise
from fluvial.primitives import indexing
from fluvial.primitives.indexing import Scatter
from fluvial.primitives.joining import concatenate

__all__ = ["gather", "index_select", "scatter", "scatter_add"]


def as_indices(index: Tensor) -> Tensor:
    if tensor_argument(index).dtype not in (dtypes.int64, dtypes.int32) and index.numel():
        raise error(RuntimeError, f"indices must be int64 or int32, but got {index.dtype}. Convert them with `long()`.")
    return index.to(dtypes.int64)


def _with_a_dimension(tensor: Tensor) -> Tensor:
    return tensor if tensor_argument(tensor).ndim else tensor.unsqueeze(0)


def _corner(tensor: Tensor, index: Tensor, whole_dim: int | None = None) -> Tensor:
    """The part of `tensor` that `index` covers, but for one dimension."""
    sizes = [None if dim == whole_dim else size for dim, size in enumerate(index.shape, -index.ndim)]
    if tensor.ndim != index.ndim or any((size or 0) > own for size, own in zip(sizes, tensor.shape)):
        raise error(RuntimeError, f"an index of shape {list(index.shape)} does not fit within {list(tensor.shape)}.")
    return tensor[tuple(slice(size) for size in sizes)]


@op
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The elements of `input` that `index` names along `dim`.

    >>> gather(flow.tensor([[1, 2], [3, 4]]), 1, flow.tensor([[1], [0]]))
    tensor([[2],
            [3]])
    """
    x, picks = _with_a_dimension(input), _with_a_dimension(as_indices(index))
    dim = checked_dim(dim, x.ndim) - x.ndim
    return indexing.gather(_corner(x, picks, dim), picks, attributes=(dim, RuntimeError)).view(index.shape)


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices of `input` along `dim` that a vector of indices names.

    >>> index_select(flow.tensor([4, 5, 6]), 0, flow.tensor([2, 0]))
    tensor([6, 4])
    """
    x = _with_a_dimension(input)
    if tensor_argument(index).ndim > 1:
        raise error(IndexError, f"`index` must be a vector, but is {list(index.shape)}. Flatten it.")
    dim = checked_dim(dim, x.ndim) - x.ndim
    shape = list(x.shape)
    shape[dim] = index.numel()
    picks = as_indices(index).view(shape[dim], *[1] * (-1 - dim)).expand(shape)
    result = indexing.gather(x, picks, attributes=(dim, IndexError))
    return result if input.ndim else result.view(())


def _scattered(primitive: Scatter, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    if tensor_argument(input).dtype is not tensor_argument(src).dtype:
        raise error(RuntimeError, f"`input` is {input.dtype}, but `src` is {src.dtype}. Convert one with `to`.")
    x, picks = _with_a_dimension(input), _with_a_dimension(as_indices(index))
    dim = checked_dim(dim, x.ndim) - x.ndim
    if not picks.numel():
        return input.clone()
    corner = _corner(x, picks, dim)
    result = primitive(corner, picks, _corner(_with_a_dimension(src), picks), attributes=(dim, RuntimeError))
    # Put back what lies beyond the index, one dimension at a time.
    for other in range(-x.ndim, 0):
        if result.shape[other] < x.shape[other]:
            beyond = [slice(result.shape[d], None) if d == other else slice(result.shape[d]) for d in range(-x.ndim, 0)]
            result = concatenate(result, x[tuple(beyond)], attributes=(other,))
    return result.view(input.shape)


@pointwise()
def scatter(input: Tensor, dim: int, index: Tensor, src: Tensor | complex) -> Tensor:
    """`input`, with the elements that `index` names along `dim` replaced by those of `src`.

    >>> scatter(flow.zeros(3), 0, flow.tensor([2]), 7)
    tensor([0., 0., 7.])
    """
    if not isinstance(src, Tensor):
        src = full_like(index, src, dtype=tensor_argument(input).dtype)
    return _scattered(indexing.scatter, input, dim, index, src)


@pointwise()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input`, with the elements of `src` added to those that `index` names along `dim`.

    >>> scatter_add(flow.zeros(2), 0, flow.tensor([1, 1]), flow.ones(2))
    tensor([0., 2.])
    """
    return _scattered(indexing.scatter_add, input, dim, index, src)
