"""Sums of the slices that share an id. No result's shape depends on the ids, so all of these compile and batch."""

from __future__ import annotations

from fluvial import ops
from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.extras.ops.indexing import as_long
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import integer
from fluvial.primitives.indexing import ensured

__all__ = [
    "indexed_slices_reduce_sum", "unique_with_counts", "unsorted_batch_segment_sum", "unsorted_segment_sum",
    "unsorted_segment_sum_like",
]  # fmt: skip


def _slots(data: Tensor, segment_ids: Tensor, count: int, axis: int) -> Tensor:
    """The ids, with those that are too large sent to a spare slot at `count`."""
    ids = as_long(segment_ids, "segment_ids")
    if not ids.ndim or data.shape[axis : axis + ids.ndim] != ids.shape or integer(count, "num_segments") < 0:
        raise error(
            RuntimeError,
            f"the ids, {list(ids.shape)}, must have the sizes of the data, {list(data.shape)}, from dimension {axis}"
            f" on, and the number of segments, {count}, cannot be negative.",
        )
    return ensured(ids, ids >= 0, IndexError, "a segment id is negative.").clamp(max=count)


def unsorted_segment_sum(data: Tensor, segment_ids: Tensor, num_segments: int, axis: int = 0) -> Tensor:
    """Add each slice of `data` along `axis` to the slot that its id names. Ids past the last slot are dropped.

    >>> unsorted_segment_sum(flow.tensor([1, 2, 3]), flow.tensor([0, 2, 0]), 3)
    tensor([4, 0, 2])
    """
    axis = checked_dim(axis, tensor_argument(data).ndim)
    slots = _slots(data, segment_ids, num_segments, axis)
    slices = data.flatten(axis, axis + slots.ndim - 1)
    sums = data.new_zeros(*slices.shape[:axis], num_segments + 1, *slices.shape[axis + 1 :])
    return sums.index_add(axis, slots.flatten(), slices).narrow(axis, 0, num_segments).contiguous()


def unsorted_segment_sum_like(data: Tensor, segment_ids: Tensor, like: Tensor, axis: int = 0) -> Tensor:
    """`unsorted_segment_sum`, whose result has the shape of `like`.

    >>> unsorted_segment_sum_like(flow.tensor([1, 2]), flow.tensor([1, 1]), flow.empty(2))
    tensor([0, 3])
    """
    sums = unsorted_segment_sum(data, segment_ids, like.size(axis), axis)
    if sums.shape != like.shape:
        raise error(RuntimeError, f"the sums are {list(sums.shape)}, but `like` is {list(like.shape)}.")
    return sums


def unsorted_batch_segment_sum(data: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
    """`unsorted_segment_sum` along the last dimension of `segment_ids`, whose other dimensions are a batch.

    >>> unsorted_batch_segment_sum(flow.tensor([[1, 2]]), flow.tensor([[1, 1]]), 2)
    tensor([[0, 3]])
    """
    slots = _slots(data, segment_ids, num_segments, 0)
    axis, after = slots.ndim - 1, data.shape[slots.ndim :]
    places = slots.reshape(*slots.shape, *[1] * len(after)).expand(data.shape)
    sums = data.new_zeros(*data.shape[:axis], num_segments + 1, *after).scatter_add(axis, places, data)
    return sums.narrow(axis, 0, num_segments).contiguous()


def unique_with_counts(x: Tensor, out_idx: DType = dtypes.int32) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A vector's distinct values in order, each element's place among them, their counts, and how many there are.

    The values and the counts keep the length of `x`, and end in zeros.

    >>> [part.tolist() for part in unique_with_counts(flow.tensor([7, 3, 7]))]
    [[3, 7, 0], [1, 0, 1], [1, 2, 0], [2]]
    """
    if tensor_argument(x).ndim != 1 or out_idx not in (dtypes.int32, dtypes.int64):
        raise error(RuntimeError, f"expected a vector, and int32 or int64, but got {list(x.shape)} and {out_idx}.")
    ordered, order = x.detach().sort(stable=True)
    is_first = ops.cat([ops.ones_like(ordered[:1], dtype=dtypes.bool), ordered[1:] != ordered[:-1]])
    places, zeros = is_first.cumsum(0) - 1, ops.zeros_like(order)
    indices = zeros.scatter(0, order, places), zeros.scatter_add(0, places, zeros + 1), is_first.sum(0, keepdim=True)
    inverse, counts, total = (part.to(out_idx) for part in indices)
    return ops.zeros_like(ordered).scatter(0, places, ordered), inverse, counts, total


def indexed_slices_reduce_sum(indices: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct `indices`, the sum of the rows of `values` for each, and how many there are. Zeros pad both.

    >>> [part.tolist() for part in indexed_slices_reduce_sum(flow.tensor([2, 2]), flow.tensor([[1], [3]]))]
    [[2, 0], [[4], [0]], [1]]
    """
    distinct, inverse, _, total = unique_with_counts(as_long(indices, "indices").flatten(), dtypes.int64)
    return distinct.to(indices.dtype), unsorted_segment_sum(values, inverse.view(indices.shape), len(distinct)), total
