"""Counting elements by value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import Kind
from fluvial.ops.arguments import check_same_dtype, flag, integer, real_number, widened
from fluvial.ops.arrays.arguments import counting
from fluvial.ops.arrays.searching import places_in
from fluvial.ops.forms import op
from fluvial.primitives.indexing import ensured, scattered
from fluvial.primitives.logic import choose

__all__ = ["bincount", "histc", "histogram", "histogramdd"]


class Histogram(NamedTuple):
    """The count, weight or density in each bin, and the bins' edges."""

    hist: Tensor
    bin_edges: Any  # a tensor, or from `histogramdd` one for each dimension


def _tally(bins: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    return scattered(bins.new_ones(()).expand(bins.shape) if weights is None else weights, bins, -1, (count,))


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its `weights`.

    >>> bincount(flow.tensor([2, 0, 2]))
    tensor([1, 0, 2])
    """
    meta, minlength = tensor_argument(input), integer(minlength, "minlength")
    if minlength < 0:
        raise error(RuntimeError, f"`minlength` cannot be negative, but got {minlength}.")
    if meta.dtype._kind is not Kind.INTEGER or meta.ndim != 1 or (meta.numel and input.min() < 0):
        raise error(RuntimeError, f"expected a vector of integers that are not negative, but got {meta}.")
    if weights is not None and tensor_argument(weights).shape != meta.shape:
        raise error(RuntimeError, f"`weights` is {list(weights.shape)}, but `input` is {list(meta.shape)}.")
    if not meta.numel:
        return input.new_zeros(minlength, dtype=dtypes.int64)
    if weights is not None and weights.dtype is not dtypes.float32:
        weights = weights.double()
    return _tally(input.long(), max(int(input.max()) + 1, minlength), weights)


def _samples(input: Tensor) -> Tensor:
    if not tensor_argument(input).dtype.is_floating_point:
        raise error(RuntimeError, f"expected a floating-point dtype, but got {input.dtype}. Convert it with `float()`.")
    return input.detach()


def _bin_count(bins: Any) -> int:
    if (count := integer(bins, "bins")) <= 0:
        raise error(RuntimeError, f"`bins` must be positive, but got {bins}.")
    return count


def _bounds(x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """The outer edges in float64: those `given`, or else the extremes of `x`. Equal ones move `margin` apart."""
    if given is None and x.numel():
        low, high = x.amin().double(), x.amax().double()
    else:
        ends = [real_number(end, "range") for end in given or (0, 1)]
        if not -math.inf < ends[0] <= ends[1] < math.inf:
            raise error(RuntimeError, f"the range must be finite and must not decrease, but got {ends}.")
        low, high = (x.new_full((), end, dtype=dtypes.float64) for end in ends)
    return choose(low == high, low - margin, low), choose(low == high, high + margin, high)


def _if_finite(indices: Tensor, low: Tensor, high: Tensor) -> Tensor:
    message = "the range of the values is not finite. Pass a range, or drop the infinities and NaNs."
    return ensured(indices, low.isfinite() & high.isfinite(), RuntimeError, message)


@op
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`. If those are equal, the bins span the values.

    >>> histc(flow.tensor([1.0, 2.0, 1.0, 9.0]), bins=3, min=0, max=3)
    tensor([0., 2., 1.])
    """
    x, bins, ends = widened(_samples(input)).reshape(-1), _bin_count(bins), (min, max)
    is_given = real_number(min, "min") != real_number(max, "max")
    low, high = (end.to(x.dtype) for end in _bounds(x, ends if is_given else None, margin=1))
    places = ((x - low) * bins / (high - low)).long().clamp(0, bins - 1)
    places = _if_finite(choose((x >= low) & (x <= high), places, bins), low, high)
    return _tally(places, bins + 1)[:bins].to(input.dtype)


def _edges(x: Tensor, bins: Tensor | int, ends: Sequence[float] | None) -> Tensor:
    if not isinstance(bins, Tensor):
        count, (low, high) = _bin_count(bins), _bounds(x, ends, margin=0.5)
        steps = _if_finite(counting(x, count + 1), low, high)
        return choose(steps == count, high, low + (high - low) * steps.double() / count).to(x.dtype)
    check_same_dtype(x, bins, "bins")
    if ends is not None:
        raise error(TypeError, "got both the edges of the bins and a `range`. Pass one.")
    if bins.ndim != 1 or bins.numel() < 2:
        raise error(RuntimeError, f"the edges must be a vector of two or more, but are {list(bins.shape)}.")
    return bins.detach()


def _histogram(points: Tensor, bins: Sequence[Any], ranges: Any, weight: Tensor | None, density: bool) -> Histogram:
    """`points` has the coordinates in its last dimension."""
    *batch, rank = points.shape
    if ranges is not None and (not isinstance(ranges, tuple | list) or len(ranges) != 2 * rank):
        kind = RuntimeError if isinstance(ranges, tuple | list) else TypeError
        raise error(kind, f"`range` must list {2 * rank} numbers, but got {ranges!r}.")
    if weight is not None:
        check_same_dtype(points, weight, "weight")
        if (weight.shape or (1,)) != (tuple(batch) or (1,)):
            raise error(RuntimeError, f"expected a `weight` for each of {batch} points, but got {list(weight.shape)}.")
        weight = weight.detach().reshape(-1).double()
    columns = points.reshape(math.prod(batch), rank).unbind(1)
    edges = [_edges(x, bins[dim], ranges and ranges[2 * dim : 2 * dim + 2]) for dim, x in enumerate(columns)]
    shape = [len(own) - 1 for own in edges]

    cells: Any = 0
    is_inside: Any = True
    for x, own in zip(map(widened, columns), map(widened, edges)):
        cells = cells * (len(own) - 1) + places_in(own[1:-1], x, right=True)
        is_inside = is_inside & (x >= own[0]) & (x <= own[-1])
    outside = math.prod(shape)
    totals = _tally(choose(is_inside, cells, outside), outside + 1, weight)[:outside].view(shape).double()
    if flag(density, "density"):
        totals = totals / totals.sum()
        for dim, own in enumerate(edges):
            totals = totals / (own[1:] - own[:-1]).view(-1, *[1] * (rank - 1 - dim))
    return Histogram(totals.to(points.dtype), tuple(edges))


@op
def histogram(
    input: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The counts in so many equal bins, or between given edges, and the edges. Only the last bin includes its end.

    >>> histogram(flow.tensor([0.0, 1.0, 2.0]), 2)
    Histogram(hist=tensor([1., 2.]), bin_edges=tensor([0., 1., 2.]))
    """
    x = _samples(input).reshape(-1, 1)
    if weight is not None:
        tensor_argument(weight)
        weight = weight.reshape(-1)
    counts, (edges,) = _histogram(x, [bins], range, weight, density)
    return Histogram(counts, edges.clone())


def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The `histogram` of points, whose coordinates are the last dimension of `input`.

    >>> histogramdd(flow.tensor([[0.0, 0.0], [1.0, 1.0]]), [1, 2]).hist
    tensor([[1., 1.]])
    """
    points = _samples(input)
    if points.ndim < 2 or not points.shape[-1]:
        raise error(RuntimeError, f"expected points in the last of two or more dimensions, but got {points._meta}.")
    each: Sequence[Any] = bins if isinstance(bins, tuple | list) else [integer(bins, "bins")] * points.shape[-1]
    if len(each) != points.shape[-1]:
        raise error(RuntimeError, f"the points have {points.shape[-1]} coordinates, but `bins` lists {len(each)}.")
    return _histogram(points, each, range, weight, density)
