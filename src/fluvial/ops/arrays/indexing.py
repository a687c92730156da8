"""Gathering and scattering by tensors of indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim, checked_sizes
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.creation import full_like, shaped_like
from fluvial.ops.forms import op, pointwise
from fluvial.primitives import indexing
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import Scatter
from fluvial.primitives.joining import concatenate
from fluvial.primitives.methods.conversion import clone

__all__ = ["flip", "gather", "index_select", "scatter", "scatter_add"]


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
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """The elements of `input` that `index` names along `dim`.

    >>> gather(flow.tensor([[1, 2], [3, 4]]), 1, flow.tensor([[1], [0]]))
    tensor([[2],
            [3]])
    """
    if sparse_grad:
        raise error(NotImplementedError, "there are no sparse tensors. Leave `sparse_grad` out.")
    x, picks = _with_a_dimension(input), _with_a_dimension(as_indices(index))
    dim = checked_dim(dim, x.ndim) - x.ndim
    if not picks.numel() and picks.ndim != x.ndim:
        return x.flatten()[:0].clone().view(index.shape)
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
    if not input.ndim and index.numel() != 1:
        raise error(RuntimeError, f"a 0-d tensor takes exactly one index, but got {index.numel()}.")
    result = indexing.gather(x, picks, attributes=(dim, IndexError))
    return result if input.ndim else result.view(())


@method
def flip(input: Tensor, *along: Any, dims: Sequence[int] = ()) -> Tensor:
    """A copy, in reverse order along the given dimensions.

    >>> flip(flow.arange(3), (0,))
    tensor([2, 1, 0])
    """
    named = [checked_dim(dim, tensor_argument(input).ndim) for dim in checked_sizes((*along, *dims))]
    if len(set(named)) < len(named):
        raise error(RuntimeError, f"a dimension appears more than once in {named}.")
    result = input
    for dim in named if input.ndim else ():
        backwards = input.shape[dim] - 1 - indices_along(shaped_like(input, [input.shape[dim]]), 0)
        result = index_select(result, dim, backwards)
    return clone(input) if result is input else result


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
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | complex | None = None,
    *,
    value: complex | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`input`, with the elements that `index` names along `dim` replaced by those of `src`, or by one `value`.

    >>> scatter(flow.zeros(3), 0, flow.tensor([2]), 7)
    tensor([0., 0., 7.])
    """
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise error(TypeError, "expected either `src` or `value`.")
    if reduce not in (None, "add"):
        kind = NotImplementedError if reduce == "multiply" else RuntimeError
        raise error(kind, f"`reduce` must be None or 'add', but got {reduce!r}.")
    if not isinstance(source, Tensor):
        source = full_like(index, source, dtype=tensor_argument(input).dtype)
    return _scattered(indexing.scatter_add if reduce else indexing.scatter, input, dim, index, source)


@pointwise()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input`, with the elements of `src` added to those that `index` names along `dim`.

    >>> scatter_add(flow.zeros(2), 0, flow.tensor([1, 1]), flow.ones(2))
    tensor([0., 2.])
    """
    return _scattered(indexing.scatter_add, input, dim, index, src)
