"""Putting elements where tensors of indices, or masks, say. Of several for one place, the last stays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor, method, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import check_same_dtype, flag
from fluvial.ops.arrays.arguments import along, as_indices, with_a_dimension
from fluvial.ops.arrays.indexing import check_mask, corner, long_indices
from fluvial.ops.forms import in_place, op, pointwise, short_op, with_numpy_names
from fluvial.primitives import indexing
from fluvial.primitives.creation import copy_of, order_of
from fluvial.primitives.indexing import Scatter, checked, ensured, picked, scatter_into, wrapped
from fluvial.primitives.joining import concatenate, embed
from fluvial.primitives.logic import choose
from fluvial.primitives.methods.conversion import checked_fill
from fluvial.primitives.methods.subscripts import assign
from fluvial.primitives.mutation import copy_to_write, update
from fluvial.primitives.scatter_reductions import ScatterReduce, scatter_max, scatter_min, scatter_product
from fluvial.primitives.sorting import check_ordered

__all__ = [
    "index_add", "index_copy", "index_fill", "index_put", "index_reduce", "masked_scatter", "put", "scatter",
    "scatter_add", "scatter_reduce",
]  # fmt: skip

_SCATTERS = {None: indexing.scatter, "add": indexing.scatter_add, "multiply": scatter_product}
_REDUCTIONS = {"prod": scatter_product, "mean": indexing.scatter_add, "amax": scatter_max, "amin": scatter_min}


def _chosen(options: dict[Any, Scatter], reduce: str | None) -> Scatter:
    if not isinstance(reduce, str | None) or reduce not in options:
        kind = RuntimeError if isinstance(reduce, str) else TypeError
        raise error(kind, f"`reduce` must be one of {list(options)}, but got {reduce!r}.")
    return options[reduce]


def _constant(like: Tensor, value: Any, dtype: dtypes.dtype) -> Tensor:
    tensor_argument(like)
    return like.new_full((), value, dtype=dtype).expand(like.shape)


def _operands(input: Tensor, dim: int, index: Tensor, src: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    """The part of `input` that `index` covers, the indices, the part of `src` that they move, and the dimension."""
    check_same_dtype(input, src, "src")
    (x, dim), picks = along(input, dim), with_a_dimension(as_indices(index))
    if picks.numel():
        return corner(x, picks, dim), picks, corner(with_a_dimension(src), picks), dim
    # An empty index may have any shape. It moves nothing, but `src` still gets a gradient.
    shape = [0 if own == dim else size for own, size in enumerate(x.shape, -x.ndim)]
    return x, picks.reshape(shape), src.flatten()[:0].reshape(shape), dim


def _scattered(primitive: Scatter, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    *operands, dim = _operands(input, dim, index, src)
    x, result = with_a_dimension(input), primitive(*operands, attributes=(dim, RuntimeError))
    # Put back what lies beyond the index, one dimension at a time.
    for other in range(-x.ndim, 0):
        if result.shape[other] < x.shape[other]:
            beyond = [slice(result.shape[d], None) if d == other else slice(result.shape[d]) for d in range(-x.ndim, 0)]
            result = concatenate(result, x[tuple(beyond)], attributes=(other,))
    return result if input.ndim else result.view(())


def _scatter_in_place(primitive: Scatter, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    if isinstance(primitive, ScatterReduce):  # its derivative needs the old values
        return update(lambda *operands: _scattered(primitive, operands[0], dim, *operands[1:]), input, index, src)
    covered, picks, source, dim = _operands(input, dim, index, src)
    scatter_into(primitive, covered, checked(picks, covered.shape[dim], fault=RuntimeError), source, dim)
    return input


def _source(input: Tensor, index: Tensor, src: Tensor | complex | None, value: complex | None) -> Tensor:
    if (src is None) == (value is None):
        raise error(TypeError, "expected either `src` or `value`.")
    source = value if src is None else src
    return source if isinstance(source, Tensor) else _constant(index, source, tensor_argument(input).dtype)


@short_op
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
    return _scattered(_chosen(_SCATTERS, reduce), input, dim, index, _source(input, index, src, value))


@method
@with_numpy_names
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | complex | None = None,
    *,
    value: complex | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`scatter`, in place."""
    return _scatter_in_place(_chosen(_SCATTERS, reduce), input, dim, index, _source(input, index, src, value))


@short_op
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input`, with the elements of `src` added to those that `index` names along `dim`.

    >>> scatter_add(flow.zeros(2), 0, flow.tensor([1, 1]), flow.ones(2))
    tensor([0., 2.])
    """
    return _scattered(indexing.scatter_add, input, dim, index, src)


@method
@with_numpy_names
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    return _scatter_in_place(indexing.scatter_add, input, dim, index, src)


@pointwise()
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, which combines all that meet by "sum", "prod", "mean", "amax" or "amin".

    Without `include_self`, an element of `input` counts only if nothing comes to its place.

    >>> scatter_reduce(flow.ones(3), 0, flow.tensor([0, 0]), flow.tensor([2.0, 4.0]), "mean", include_self=False)
    tensor([3., 1., 1.])
    """
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce) if isinstance(reduce, str) else reduce
    primitive, dtype = _chosen({"sum": indexing.scatter_add, **_REDUCTIONS}, reduce), tensor_argument(input).dtype
    if reduce == "mean" and dtype is dtypes.bool:
        raise error(RuntimeError, "booleans have no mean. Convert them with `float()`.")
    check_same_dtype(input, src, "src")
    # A mean is rounded only once it has been divided.
    x, src = (each.to(dtypes.widened(dtype) if reduce == "mean" else dtype) for each in (input, src))
    if not flag(include_self, "include_self"):
        if primitive in (scatter_max, scatter_min):
            check_ordered(x._meta)
        neutral = primitive.reducer.identity(x.dtype) if isinstance(primitive, ScatterReduce) else 0
        x = _scattered(indexing.scatter, x, dim, index, _constant(index, neutral, x.dtype))
    result = _scattered(primitive, x, dim, index, src)
    if reduce != "mean":
        return result
    own, others = _constant(input, include_self, dtypes.int64), _constant(index, 1, dtypes.int64)
    counts = _scattered(indexing.scatter_add, own, dim, index, others).clamp(min=1)
    return (result / counts if dtypes.is_inexact(dtype) else result // counts).to(dtype)


def _slices(
    input: Tensor, dim: int, index: Tensor, source: Tensor, misfit: type[Exception] = RuntimeError
) -> tuple[Tensor, Tensor, Tensor, int]:
    """The operands, and the dimension, of the scatter that moves the slices of `source` to where `index` says."""
    check_same_dtype(input, source, "source")
    (x, dim), slices = along(input, dim), with_a_dimension(source)
    if tensor_argument(index).ndim > 1:
        raise error(IndexError, f"`index` must be a vector, but is {list(index.shape)}. Flatten it.")
    shape = [index.numel() if own == dim else size for own, size in enumerate(x.shape, -x.ndim)]
    if list(slices.shape) != shape:
        kind = misfit if slices.ndim != x.ndim or slices.shape[dim] != shape[dim] else RuntimeError
        raise error(kind, f"`source` must have a slice for each index, and be {shape}, but is {list(source.shape)}.")
    picks = checked(as_indices(index), x.shape[dim])
    return x, picks.view(shape[dim], *[1] * (-1 - dim)).expand(shape), slices, dim


def _scaled(source: Tensor, alpha: complex) -> Tensor:
    factor = checked_fill(alpha, source.dtype)
    return source if alpha == 1 else source * source.new_empty(()).copy_(factor)


@short_op
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: complex = 1) -> Tensor:
    """`input`, with `alpha` times each slice of `source` added to the slice along `dim` that `index` names.

    >>> index_add(flow.zeros(3), 0, flow.tensor([2, 2]), flow.ones(2))
    tensor([0., 0., 2.])
    """
    x, picks, slices, dim = _slices(input, dim, index, source)
    return indexing.scatter_add(x, picks, _scaled(slices, alpha), attributes=(dim, IndexError)).view(input.shape)


@method
@with_numpy_names
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: complex = 1) -> Tensor:
    """`index_add`, in place."""
    x, picks, slices, dim = _slices(input, dim, index, source)
    scatter_into(indexing.scatter_add, x, picks, _scaled(slices, alpha), dim)
    return input


@op
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input`, with the slices along `dim` that `index` names replaced by those of `source`.

    >>> index_copy(flow.zeros(3), 0, flow.tensor([2, 0]), flow.tensor([4.0, 5.0]))
    tensor([5., 0., 4.])
    """
    *operands, dim = _slices(input, dim, long_indices(index), source, misfit=IndexError)
    return indexing.scatter(*operands, attributes=(dim, IndexError)).view(input.shape)


@method
@with_numpy_names
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy`, in place."""
    scatter_into(indexing.scatter, *_slices(input, dim, long_indices(index), source, misfit=IndexError))
    return input


@pointwise()
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` of whole slices, by "prod", "mean", "amax" or "amin".

    >>> index_reduce(flow.ones(2), 0, flow.tensor([0, 0]), flow.tensor([2.0, 4.0]), "prod")
    tensor([8., 1.])
    """
    _chosen(_REDUCTIONS, reduce)
    x, picks, slices, dim = _slices(input, dim, index, source)
    return scatter_reduce(x, dim, picks, slices, reduce, include_self=include_self).view(input.shape)


@method
@with_numpy_names
@in_place
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | complex) -> Tensor:
    """`input`, with `value` throughout the slices along `dim` that `index` names.

    >>> index_fill(flow.zeros(3), 0, flow.tensor([-1]), 7)
    tensor([0., 0., 7.])
    """
    x, dim = along(input, dim)
    if tensor_argument(index).dtype is not dtypes.int64:
        raise error(IndexError, f"indices must be int64, but got {index.dtype}. Convert them with `long()`.")
    if index.ndim > 1 or operand(value).ndim:
        raise error(RuntimeError, f"expected a vector of indices and one value, but `index` is {list(index.shape)}.")
    filler = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    picks, nowhere = wrapped(index.reshape(-1), x.shape[dim]), x.new_zeros(x.shape[dim], dtype=dtypes.bool)
    is_named = indexing.scatter(nowhere, picks, _constant(picks, True, dtypes.bool), attributes=(-1, IndexError))
    return choose(is_named.view(x.shape[dim], *[1] * (-1 - dim)), filler, x).view(input.shape)


def _checked_indices(indices: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if not isinstance(indices, tuple | list) or not all(isinstance(index, Tensor) for index in indices):
        raise error(TypeError, f"`indices` must be a tuple of tensors, but got {indices!r}.")
    if not indices:
        raise error(RuntimeError, "expected at least one tensor of indices.")
    return tuple(indices)


@method
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put`, in place."""
    indices = _checked_indices(indices)
    check_same_dtype(input, values, "values")
    assign(input, indices, values, flag(accumulate, "accumulate"))
    return input


@method
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """A copy of `input` after `input[indices] = values`. With `accumulate` it adds, once for each mention.

    >>> index_put(flow.zeros(2), (flow.tensor([1, 1]),), flow.tensor(3.0), accumulate=True)
    tensor([0., 6.])
    """
    check_same_dtype(input, values, "values")
    return index_put_(copy_to_write(input, values, *_checked_indices(indices)), indices, values, accumulate)


@method
@in_place
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`input`, with `source` in the places that `take` would read, or added to them.

    >>> put(flow.zeros(2, 2), flow.tensor([-1]), flow.tensor([7.0]))
    tensor([[0., 0.],
            [0., 7.]])
    """
    check_same_dtype(input, source, "source")
    if long_indices(index).numel() != source.numel():
        raise error(IndexError, f"there are {index.numel()} indices, but {source.numel()} elements in `source`.")
    primitive = indexing.scatter_add if flag(accumulate, "accumulate") else indexing.scatter
    picks = wrapped(index.reshape(-1), input.numel())
    result = primitive(input.reshape(-1), picks, source.reshape(-1), attributes=(-1, IndexError)).view(input.shape)
    return result if input._meta.is_contiguous else copy_of(result, order=order_of(input._meta))


@method
@in_place
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the elements of `source`, one after another, where `mask` holds.

    >>> masked_scatter(flow.zeros(3), flow.tensor([True, False, True]), flow.tensor([4.0, 5.0, 6.0]))
    tensor([4., 0., 5.])
    """
    check_mask(mask)
    check_same_dtype(input, source, "source")
    shape, count = broadcast_shapes(input.shape, mask.shape), source.numel()
    turns = mask.expand(shape).reshape(-1).cumsum(0)
    turns = ensured(turns, turns <= count, RuntimeError, f"the mask selects more than `source`'s {count} elements.")
    # Turns count from 1, so a zero in front serves the places before the first.
    padded = embed(source.reshape(-1), attributes=(-1, 1, 1, count + 1))
    return choose(mask, picked(padded, turns, -1).view(shape), input).contiguous()
