"""The cheapest way from one layout to another, and what it costs. Nothing here communicates."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from fluvial.core.meta import Meta
from fluvial.distributed.layout import Layout, MeshSbp, overlap, piece_at
from fluvial.distributed.placements import Mesh
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.sbp import sbp as Sbp


class Hop(NamedTuple):
    """A collective in each group of ranks along `axes`. With no axes, ranks send each other the parts they lack."""

    axes: tuple[int, ...]
    sbp: MeshSbp  # afterwards
    cost: float  # the bytes that all ranks send, for each byte of the whole tensor


class Route(NamedTuple):
    hops: tuple[Hop, ...]
    cost: float
    messages: int  # how many of the hops communicate


@functools.lru_cache(maxsize=8192)
def route(mesh: Mesh, source: MeshSbp, target: MeshSbp) -> Route:
    """Dijkstra's search, for the fewest bytes, then the fewest messages. There is always a way through broadcast."""
    splits = [sbp for sbp in dict.fromkeys(source + target) if sbp._dim is not None]
    arrival = itertools.count()
    frontier: list[tuple[float, int, int, int, MeshSbp, tuple[Hop, ...]]] = [(0, 0, 0, next(arrival), source, ())]
    settled = set()
    while True:
        cost, messages, _, _, sbp, hops = heapq.heappop(frontier)
        if sbp == target:
            return Route(hops, cost, sum(hop.cost > 0 for hop in hops))
        if sbp not in settled:
            settled.add(sbp)
            for hop in _hops_from(mesh, sbp, target, splits):
                weight = (hop.cost > 0) if hop.axes else len(mesh) + 1  # for equal bytes, MPI's collectives are faster
                price = round(cost + hop.cost, 9), messages + weight, len(hops) + 1
                heapq.heappush(frontier, (*price, next(arrival), hop.sbp, (*hops, hop)))


def _hops_from(mesh: Mesh, sbp: MeshSbp, target: MeshSbp, splits: list[Sbp]) -> Iterator[Hop]:
    def hop(axes: tuple[int, ...], new: Sbp) -> Hop:
        copies = math.prod(count for axis, count in enumerate(mesh) if axis not in axes and sbp[axis]._dim is None)
        cost = copies * _cost_in_group(sbp[axes[0]], new, math.prod(mesh[axis] for axis in axes))
        return Hop(axes, tuple([new if axis in axes else own for axis, own in enumerate(sbp)]), cost)

    for axis, old in enumerate(sbp):
        # Where a later axis splits a dimension too, this axis's parts of it do not lie side by side.
        nested = {later for later, count in zip(sbp[axis + 1 :], mesh[axis + 1 :]) if count > 1} & set(splits)
        for new in dict.fromkeys([target[axis], broadcast, *splits]):
            if new != old and (mesh[axis] == 1 or nested.isdisjoint((old, new))):
                yield hop((axis,), new)
    summed = tuple(axis for axis, own in enumerate(sbp) if own == partial_sum != target[axis])
    if len(summed) > 1:
        yield hop(summed, broadcast)
    if len(mesh) > 1 and partial_sum not in sbp + target:
        yield Hop((), target, _lacking(mesh, sbp, target))


def _cost_in_group(old: Sbp, new: Sbp, count: int) -> float:
    if old == broadcast or new == partial_sum:
        return 0
    if old == partial_sum:
        return 2 * (count - 1) if new == broadcast else count - 1
    return count - 1 if new == broadcast else (count - 1) / count


def _lacking(mesh: Mesh, source: MeshSbp, target: MeshSbp) -> float:
    """What the ranks do not yet hold of their new pieces, for a tensor that splits evenly."""
    count = math.prod(mesh)
    shape = (count,) * max(-(sbp._dim or 0) for sbp in source + target)
    pieces = [(piece_at(mesh, source, shape, n), piece_at(mesh, target, shape, n)) for n in range(count)]
    return sum(math.prod(new.shape) - math.prod(overlap(old, new).shape) for old, new in pieces) / math.prod(shape)


def without_repeats(whole: Meta, source: MeshSbp, target: MeshSbp) -> tuple[list[int], MeshSbp]:
    """Of a dimension that `expand` has stretched, one slice is enough to convert. Returns those, and its target."""
    split = {sbp._dim for sbp in source}
    stretched = [dim for dim in range(-whole.ndim, 0) if not whole.strides[dim] and whole.shape[dim] > 1]
    dims = [dim for dim in stretched if dim not in split]
    return dims, tuple([broadcast if sbp._dim in dims else sbp for sbp in target])


def conversion_bytes(whole: Meta, mesh: Mesh, source: MeshSbp, target: MeshSbp) -> float:
    """What all ranks send together, when an op converts this operand."""
    repeated, target = without_repeats(whole, source, target)
    distinct = whole.numel // math.prod(whole.shape[dim] for dim in repeated)
    return route(mesh, source, target).cost * distinct * whole.dtype.itemsize


def before_moving(source: Layout, target: Layout) -> Layout:
    """The layout on the source's placement from which a tensor is sent to another. Only twins exchange partial sums."""
    if (source.placement._mesh, source.sbp) == (target.placement._mesh, target.sbp):
        return source
    wanted = itertools.chain(target.replacing(partial_sum, broadcast).sbp, itertools.repeat(broadcast))
    return source.with_sbp(*(new if old == partial_sum else old for old, new in zip(source.sbp, wanted)))


def move_bytes(whole: Meta, source: Layout, target: Layout) -> float:
    """What all ranks send together to change a tensor's layout; at most, if its placements overlap."""
    if source.placement == target.placement:
        return conversion_bytes(whole, source.placement._mesh, source.sbp, target.sbp)
    sent = before_moving(source, target)
    copied = (broadcast, partial_sum) if partial_sum in sent.sbp else (broadcast,)
    copies = math.prod(count for count, sbp in zip(target.placement._mesh, target.sbp) if sbp in copied)
    return move_bytes(whole, source, sent) + copies * whole.numel * whole.dtype.itemsize
