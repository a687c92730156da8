"""Reductions over runs of given lengths."""

from __future__ import annotations

import math

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.arguments import check_inexact, flag, widened
from fluvial.ops.arrays.arguments import as_indices, counting
from fluvial.ops.arrays.scattering import scatter_reduce
from fluvial.ops.arrays.searching import places_in
from fluvial.primitives.indexing import ensured
from fluvial.primitives.joining import embed
from fluvial.primitives.logic import choose

__all__ = ["segment_reduce"]

# How `scatter_reduce` names each, and what an empty segment gives.
_REDUCTIONS = {
    "sum": ("sum", 0), "mean": ("sum", 0), "prod": ("prod", 1), "max": ("amax", -math.inf), "min": ("amin", math.inf),
}  # fmt: skip


def _boundaries(data: Tensor, dim: int, lengths: Tensor | None, offsets: Tensor | None) -> Tensor:
    """Where each segment starts, and where the last one ends."""
    given = offsets if lengths is None else lengths
    if given is None or (lengths is not None and offsets is not None):
        raise error(RuntimeError, "expected either `lengths` or `offsets`.")
    given, size = as_indices(given), data.size(dim)
    if given.ndim != dim + 1 or given.shape[:-1] != data.shape[:dim] or (lengths is None and not given.shape[-1]):
        raise error(RuntimeError, f"segments of {list(given.shape)} do not fit axis {dim} of {list(data.shape)}.")
    edges = given if lengths is None else embed(given.cumsum(-1), attributes=(-1, 1, 1, given.shape[-1] + 1))
    fits = (edges[..., 1:] >= edges[..., :-1]).all() & (edges >= 0) & (edges <= size)
    fits = fits if lengths is None else fits & (edges[..., -1:] == size)
    return ensured(edges, fits, RuntimeError, f"the segments must follow each other through the {size} elements.")


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """The "sum", "mean", "prod", "max" or "min" of each segment along `axis`. They are checked even if `unsafe`.

    >>> segment_reduce(flow.tensor([1.0, 2.0, 5.0]), "mean", lengths=flow.tensor([2, 1]))
    tensor([1.5000, 5.0000])
    """
    check_inexact(tensor_argument(data).dtype)
    flag(unsafe, "unsafe")
    if indices is not None:
        raise error(NotImplementedError, "`indices` is not supported. Use `index_reduce`.")
    if reduce not in _REDUCTIONS:
        raise error(RuntimeError, f"`reduce` must be one of {list(_REDUCTIONS)}, but got {reduce!r}.")
    (combine, neutral), dim = _REDUCTIONS[reduce], checked_dim(axis, data.ndim)
    edges, x, inner = _boundaries(data, dim, lengths, offsets), widened(data), [1] * (data.ndim - 1 - dim)
    count, rows = edges.shape[-1] - 1, x.shape[: dim + 1]
    # What lies before the first segment, or after the last, goes to a spare one at that end.
    owners = places_in(edges, counting(x, rows[-1]).expand(rows), right=True).view((*rows, *inner)).expand(x.shape)
    totals = x.new_full((*rows[:-1], count + 2, *x.shape[dim + 1 :]), neutral if initial is None else initial)
    totals = scatter_reduce(totals, dim, owners, x, combine).narrow(dim, 1, count)
    if reduce == "mean":
        sizes = (edges[..., 1:] - edges[..., :-1]).view((*rows[:-1], count, *inner))
        totals = choose(sizes == 0, math.nan if initial is None else initial, totals / sizes.clamp(min=1))
    return totals.to(data.dtype).contiguous()
