"""Rows looked up in a table, one at a time or in bags."""

from __future__ import annotations

from fluvial import ops
from fluvial.core.errors import error
from fluvial.core.shortcuts import shortcut
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.nn.functional.layers import FailedAssertion
from fluvial.ops import where
from fluvial.ops.arguments import check_floating, check_reals, check_same_dtype, integer, widened
from fluvial.ops.arrays.arguments import as_indices, counting
from fluvial.ops.linalg.norms import vector_norm
from fluvial.primitives.bags import add_rows
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import checked, ensured, picked, scattered
from fluvial.primitives.logic import choose

__all__ = ["embedding", "embedding_bag", "one_hot"]


def refuse_sparse(sparse: bool) -> None:
    if sparse:
        raise error(NotImplementedError, "sparse gradients are not supported. Leave `sparse` out.")


def padding_row(padding_idx: int | None, count: int, fault: type[Exception] = FailedAssertion) -> int | None:
    if padding_idx is not None and not -count <= integer(padding_idx, "padding_idx") < count:
        raise error(fault, f"padding_idx {padding_idx} is not one of the {count} rows of `weight`.")
    return None if padding_idx is None else padding_idx % count


def _rows(table: Tensor, index: Tensor) -> Tensor:
    return picked(table, index.unsqueeze(1).expand(-1, table.shape[1]), -2)


def _tally(index: Tensor, counts: Tensor, size: int) -> Tensor:
    """How often each of `range(size)` is in `index`, at the places where `counts` is true."""
    return scattered(counts.long(), index, -1, (size,))


def _limit_norms(weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    rows = widened(_rows(weight.detach(), index))
    norms = vector_norm(rows, norm_type, 1, keepdim=True)
    limited = choose(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    weight.detach().index_copy_(0, index, limited.to(weight.dtype))


@shortcut
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    Those rows whose norm exceeds `max_norm` are first scaled down, in `weight` itself. With `scale_grad_by_freq`, a
    row's gradient is divided by the number of times that it is named.

    >>> embedding(flow.tensor([1]), flow.eye(2))
    tensor([[0., 1.]])
    """
    refuse_sparse(sparse)
    if tensor_argument(weight).ndim != 2:
        raise error(RuntimeError, f"`weight` must be a matrix, but is {list(weight.shape)}.")
    count, width = weight.shape
    index, padding = as_indices(input).reshape(input.numel()), padding_row(padding_idx, count)
    if max_norm is not None:
        _limit_norms(weight, index, max_norm, norm_type)
    rows = _rows(weight, index)
    if scale_grad_by_freq and dtypes.is_inexact(rows.dtype):
        uses = _tally(index, index >= 0, count)[index].unsqueeze(1)
        rows = choose(rows.isfinite(), rows.detach() + (rows - rows.detach()) / uses, rows)
    if padding is not None:
        rows = choose(index.unsqueeze(1) == padding, rows.detach(), rows)
    return rows.view(*input.shape, width)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the `embedding` of each bag of indices. An empty bag gives zeros.

    The bags are the rows of a matrix, or the parts of a vector that start at `offsets`. `padding_idx` is in no bag.

    >>> embedding_bag(flow.tensor([0, 1, 1]), flow.eye(2), flow.tensor([0, 2]), mode="sum")
    tensor([[1., 1.],
            [0., 1.]])
    """
    _check_bag_options(input, weight, mode, scale_grad_by_freq, sparse, per_sample_weights)
    bags, count = _bags(input, offsets, include_last_offset)
    index = checked(as_indices(input).flatten(), weight.shape[0], fault=RuntimeError)
    if (padding := padding_row(padding_idx, weight.shape[0], RuntimeError)) is not None:
        bags = choose(index == padding, count, bags)
    if max_norm is not None:
        _limit_norms(weight, index, max_norm, norm_type)
    if mode == "max":
        return _largest(_rows(weight, index), bags, count)
    if scale_grad_by_freq:
        weight, index = embedding(index, weight, scale_grad_by_freq=True), counting(index, index.numel())
    if per_sample_weights is None:
        factors = ops.ones_like(index, dtype=dtypes.widened(weight.dtype))
    else:
        factors = widened(per_sample_weights).flatten()
    totals = add_rows(weight, index, bags, factors, attributes=(count,))
    if mode == "mean":
        totals = totals / _tally(bags, bags < count, count + 1)[:count, None].clamp_min(1)
    return totals.to(weight.dtype)


def _check_bag_options(
    input: Tensor, weight: Tensor, mode: str, scale_grad_by_freq: bool, sparse: bool, factors: Tensor | None
) -> None:
    if tensor_argument(weight).ndim != 2:
        raise error(ValueError, f"`weight` must be a matrix, but is {list(weight.shape)}.")
    if mode not in ("sum", "mean", "max"):
        raise error(ValueError, f"mode must be 'sum', 'mean' or 'max', but got {mode!r}.")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise error(ValueError, "mode='max' goes with neither scale_grad_by_freq nor sparse.")
    refuse_sparse(sparse)
    check_floating(weight)
    if factors is None:
        return
    if tensor_argument(factors).shape != tensor_argument(input).shape:
        raise error(ValueError, f"per_sample_weights is {list(factors.shape)}, but `input` is {list(input.shape)}.")
    if mode != "sum":
        raise error(NotImplementedError, f"per_sample_weights needs mode='sum', but got {mode!r}.")
    check_same_dtype(weight, factors, "per_sample_weights")


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and the number of bags. That number itself stands for no bag."""
    if tensor_argument(input).ndim == 2 and offsets is None:
        return indices_along(input, 0).flatten(), input.shape[0]
    if input.ndim != 1 or offsets is None or tensor_argument(offsets).ndim != 1:
        given = f"{list(input.shape)} and {None if offsets is None else list(offsets.shape)}"
        raise error(ValueError, f"expected a matrix with no offsets, or a vector with a vector of them, not {given}.")
    starts, length = as_indices(offsets), input.numel()
    if include_last_offset and not starts.numel():
        raise error(RuntimeError, "include_last_offset needs at least one offset.")
    previous = ops.cat([starts[:1] * 0, starts[:-1]])
    is_valid = (previous <= starts) & (starts <= length) & (starts[:1] == 0)
    starts = ensured(starts, is_valid, RuntimeError, f"offsets must rise from 0 to at most {length}.")
    begun = _tally(starts, is_valid, length + 1)[:length].cumsum(0)
    return (begun - 1).clamp_min(0), starts.numel() - bool(include_last_offset)


def _largest(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """Of equal values in a bag, the first gets the whole gradient."""
    values, (length, width) = rows.detach(), rows.shape
    owners = bags.unsqueeze(1).expand(length, width)
    peaks = values.new_zeros(count + 1, width).scatter_reduce(0, owners, values, "amax", include_self=False)
    places = choose((values == picked(peaks, owners, -2)) | values.isnan(), indices_along(values, 0), length)
    firsts = places.new_full((count + 1, width), length).scatter_reduce(0, owners, places, "amin")
    return picked(ops.cat([rows, rows.new_zeros(1, width)]), firsts[:count], -2)


def one_hot(input: Tensor, num_classes: int = -1, on_value: float = 1, off_value: float = 0) -> Tensor:
    """For each class in `input`, a row of zeros with a 1 at that class. By default the largest class is the last.

    `on_value` and `off_value` are OneFlow's, and take the place of 1 and 0.

    >>> one_hot(flow.tensor([2]))
    tensor([[0, 0, 1]])
    """
    if tensor_argument(input).dtype is not dtypes.int64:
        raise error(RuntimeError, f"classes must be int64, but got {input.dtype}. Convert them with `long()`.")
    if num_classes == -1:
        num_classes = int(input.max()) + 1
    classes = checked(input, num_classes, fault=RuntimeError).unsqueeze(-1).expand(*input.shape, num_classes)
    check_reals(on_value=on_value, off_value=off_value)
    return where(classes == indices_along(classes, -1), on_value, off_value)
