"""Sorting, and the elements of given ranks. NaN counts as the largest number, and ties keep their order."""

from __future__ import annotations

import math
from typing import Any, overload

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import flag, integer, real_number
from fluvial.ops.arrays.arguments import along
from fluvial.ops.arrays.reductions import ValuesAndIndices
from fluvial.ops.forms import op, short_op
from fluvial.primitives.creation import copy_of, indices_along, order_of
from fluvial.primitives.indexing import ensured, picked
from fluvial.primitives.joining import embed
from fluvial.primitives.logic import choose
from fluvial.primitives.scans import running_max
from fluvial.primitives.sorting import check_ordered, ranking, sorting_order

__all__ = ["argsort", "kthvalue", "median", "mode", "msort", "nanmedian", "nanquantile", "quantile", "sort", "topk"]


def _laid_out_like(input: Tensor, result: Tensor) -> Tensor:
    if not input.ndim:
        return result.view(())
    return result if input._meta.is_contiguous else copy_of(result, order=order_of(input._meta))


def _order(input: Tensor, dim: int, descending: bool, stable: bool | None) -> tuple[Tensor, Tensor, int]:
    flag(stable is not None and stable, "stable")
    x, dim = along(input, dim)
    return x, sorting_order(x, dim, flag(descending, "descending")), dim


@short_op
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> ValuesAndIndices:
    """The elements in order along `dim`, and their indices. It is always stable.

    >>> sort(flow.tensor([3, 1, 3]), descending=True).indices
    tensor([0, 2, 1])
    """
    x, indices, dim = _order(input, dim, descending, stable)
    return ValuesAndIndices(_laid_out_like(input, picked(x, indices, dim)), _laid_out_like(input, indices))


@short_op
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices of `sort`.

    >>> argsort(flow.tensor([math.nan, 2, 1]))
    tensor([2, 1, 0])
    """
    return _laid_out_like(input, _order(input, dim, descending, stable)[1])


@op
def msort(input: Tensor) -> Tensor:
    """The elements in order along the first dimension.

    >>> msort(flow.tensor([2, 1]))
    tensor([1, 2])
    """
    return sort(input, 0).values


def _check_numeric(input: Tensor) -> None:
    check_ordered(tensor_argument(input))
    if input.dtype is dtypes.bool:
        raise error(RuntimeError, "booleans are not supported. Convert them with `long()`.")


@short_op
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest elements along `dim`, or smallest, and their indices. They always come sorted.

    >>> topk(flow.tensor([1, 9, 5]), 2)
    ValuesAndIndices(values=tensor([9, 5]), indices=tensor([1, 2]))
    """
    _check_numeric(input)
    (x, dim), k, _ = along(input, dim), integer(k, "k"), flag(sorted, "sorted")
    if not 0 <= k <= x.shape[dim]:
        raise error(RuntimeError, f"k must be from 0 to {x.shape[dim]}, the size of the dimension, but got {k}.")
    indices = ranking(x, attributes=(dim, flag(largest, "largest"), 0, k if input.ndim else 1))
    return _chosen(x, indices, dim, keepdim=bool(input.ndim))


def _chosen(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    values = picked(x, indices, dim)
    return ValuesAndIndices(values, indices) if keepdim else ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))


def _rows_to_choose_from(input: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, int, bool]:
    x, back = along(input, dim)
    if not x.shape[back]:
        raise error(IndexError, f"a tensor of shape {list(x.shape)} has no elements along dim={dim} to choose from.")
    return x, back, flag(keepdim, "keepdim") and bool(input.ndim)


@short_op
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`-th smallest element along `dim`, counting from 1, and its index.

    >>> kthvalue(flow.tensor([7, 9, 5]), 2).values
    tensor(7)
    """
    _check_numeric(input)
    (x, dim, keepdim), k = _rows_to_choose_from(input, dim, keepdim), integer(k, "k")
    if not 1 <= k <= x.shape[dim]:
        raise error(RuntimeError, f"k must be from 1 to {x.shape[dim]}, the size of the dimension, but got {k}.")
    return _chosen(x, ranking(x, attributes=(dim, False, k - 1, 1)), dim, keepdim)


def _middle(x: Tensor, dim: int, skips_nan: bool) -> Tensor:
    if skips_nan and x.dtype.is_floating_point:
        count = (x == x).sum(dim, keepdim=True)
        return picked(sorting_order(x, dim), (count - 1).clamp(min=0) // 2, dim)
    return ranking(x, attributes=(dim, False, (x.shape[dim] - 1) // 2, 1))


def _median(input: Tensor, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    _check_numeric(input)
    if dim is None:
        if keepdim:
            raise error(TypeError, "`keepdim` needs a `dim`.")
        return _median_of_all(input.reshape(-1), skips_nan)
    x, dim, keepdim = _rows_to_choose_from(input, dim, keepdim)
    indices = _middle(x, dim, skips_nan)
    if x.dtype.is_floating_point and not skips_nan:
        has_nan, first_nan = (x != x).max(dim, keepdim=True)
        indices = choose(has_nan, first_nan, indices)
    return _chosen(x, indices, dim, keepdim)


def _median_of_all(x: Tensor, skips_nan: bool) -> Tensor:
    if not x.numel():
        return x.sum() * math.nan if x.dtype.is_floating_point else x.new_full((), -(2**63)).to(x.dtype)
    value = picked(x, _middle(x, -1, skips_nan), -1).view(())
    if not x.dtype.is_floating_point:
        return value
    # As the largest of the lower half, it spreads NaN, and shares its gradient among ties.
    is_left_out = (x > value) | ((x != x) & (value == value)) if skips_nan else x > value
    return choose(is_left_out, -math.inf, x).amax()


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two, or NaN if there is one. With `dim`, also its index.

    >>> median(flow.tensor([4.0, 1.0, 3.0, 2.0]))
    tensor(2.)
    """
    return _median(input, dim, keepdim, skips_nan=False)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The `median` of the elements that are not NaN.

    >>> nanmedian(flow.tensor([math.nan, 1.0, 3.0, 2.0]))
    tensor(2.)
    """
    return _median(input, dim, keepdim, skips_nan=True)


@op
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The smallest of the most common values along `dim`, and its last index.

    >>> mode(flow.tensor([3, 1, 3, 1, 2]))
    ValuesAndIndices(values=tensor(1), indices=tensor(3))
    """
    x, dim, keepdim = _rows_to_choose_from(input, dim, keepdim)
    order, length = sorting_order(x, dim), x.shape[dim]
    values, places = picked(x.detach(), order, dim), indices_along(order, dim)
    differs = values.narrow(dim, 1, length - 1) != values.narrow(dim, 0, length - 1)
    starts = running_max(choose(embed(differs, attributes=(dim, 1, 1, length)), places, 0), attributes=(dim, False))
    return _chosen(x, picked(order, (places - starts).argmax(dim, keepdim=True), dim), dim, keepdim)


_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "round", "linear": "floor", "midpoint": "floor"}


def _fractions(input: Tensor, q: Tensor | float) -> Tensor:
    if tensor_argument(input).dtype not in (dtypes.float32, dtypes.float64):
        raise error(RuntimeError, f"expected float32 or float64, but got {input.dtype}. Convert it with `float()`.")
    if not isinstance(q, Tensor):
        return input.new_full((), real_number(q, "q"))
    if q.ndim > 1 or q.dtype is not input.dtype:
        raise error(RuntimeError, f"`q` must be a number, or a 0-d or 1-d tensor of {input.dtype}, but got {q._meta}.")
    return q


def _quantile(input: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool) -> Tensor:
    q, keepdim = _fractions(input, q), flag(keepdim, "keepdim")
    if not isinstance(interpolation, str) or interpolation not in _ROUNDINGS:
        kind = RuntimeError if isinstance(interpolation, str) else TypeError
        raise error(kind, f"`interpolation` must be one of {list(_ROUNDINGS)}, but got {interpolation!r}.")
    if not input.numel():
        raise error(RuntimeError, f"a tensor of shape {list(input.shape)} has no elements to choose from.")
    reduced = range(input.ndim) if dim is None else [checked_dim(dim, input.ndim)]
    shape = [1 if own in reduced else size for own, size in enumerate(input.shape) if keepdim or own not in reduced]
    rows = input.reshape(-1) if dim is None or not input.ndim else input.movedim(dim, -1)
    values, last = sort(rows).values, rows.shape[-1] - 1

    count = (rows == rows).sum(-1, keepdim=True)
    # Beyond 2**24 elements, float32 cannot name every rank.
    fractions = q.reshape(-1).to(q.dtype if last < 2**24 else dtypes.float64)
    ranks = fractions * (count - 1).clamp(min=0) if skips_nan else choose(count <= last, last, fractions * last)
    below = getattr(ranks, _ROUNDINGS[interpolation])().long()
    below = ensured(below, (fractions >= 0) & (fractions <= 1), RuntimeError, "`q` must lie between 0 and 1.")
    result = picked(values, below, -1)
    if interpolation in ("linear", "midpoint"):
        weights = (ranks - below).to(q.dtype) if interpolation == "linear" else 0.5
        result = result.lerp(picked(values, ranks.ceil().long(), -1), weights)
    return result.movedim(-1, 0).reshape((*q.shape, *shape)).contiguous()


@op
@autocast_float32
def quantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value below which a fraction `q` of the elements along `dim` lie. A vector `q` adds a first dimension.

    >>> quantile(flow.tensor([0.0, 10.0]), flow.tensor([0.25, 1.0]))
    tensor([ 2.5000, 10.0000])
    """
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=False)


@op
@autocast_float32
def nanquantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The `quantile` of the elements that are not NaN.

    >>> nanquantile(flow.tensor([0.0, math.nan, 10.0]), 0.5)
    tensor(5.)
    """
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=True)
