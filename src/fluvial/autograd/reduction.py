"""Adds up leaves' gradients over the ranks, in buckets that travel while the backward pass goes on."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fluvial.autograd.nodes import Leaf
from fluvial.autograd.retention import run_afterwards, store
from fluvial.core.host import depends_on
from fluvial.core.meta import Meta, memory_order
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, wrapper
from fluvial.distributed.advice import advised_by
from fluvial.distributed.buckets import Cuts, advance_sums, begin_sum, end_sum
from fluvial.distributed.collectives import nothing
from fluvial.distributed.job import Ranks
from fluvial.distributed.layout import Layout, layout_of
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.relayout import in_layout
from fluvial.distributed.routes import route
from fluvial.distributed.sbp import partial_sum
from fluvial.distributed.sharding import sharding
from fluvial.ir.dtypes import dtype as DType

if TYPE_CHECKING:
    from fluvial.autograd.replicas import Replicas, Rounds

BUCKET_BYTES = 4 << 20
_MOST_IN_FLIGHT = 2  # each holds a copy of its gradients


class Addend(NamedTuple):
    piece: Tensor
    sum: Meta
    cut: int | None  # the dimension of which this rank gets only a part
    deliver: Callable[[Tensor], None]


class _Flight(NamedTuple):
    ticket: Tensor | None  # None outside the placement
    sums: tuple[Meta, ...]
    divisor: int
    deliveries: list[Callable[[Tensor], None]]


class _Kind(NamedTuple):
    """What the gradients in one bucket have in common."""

    placement: Placement
    axes: tuple[int, ...]
    dtype: DType
    is_cut: bool


class Reduction:
    """One backward pass's. Ranks outside a placement fill its buckets too, so that all run hooks in one order."""

    def __init__(self) -> None:
        self.filling: dict[_Kind, tuple[list[Addend], int]] = {}  # each with its bytes
        self.in_flight: deque[_Flight] = deque()
        self.rounds: Rounds | None = None
        depends_on(_defers_reduction)

    def take(self, node: Leaf, gradient: Tensor) -> bool:
        """Whether it sees to this finished gradient."""
        leaf, advisor = node.owner(), state.advisor
        if leaf is None or leaf._node is None:
            return False
        if self.in_flight:
            advance_sums()
        if leaf._level is None:
            return self._take_local(leaf, gradient, node.replicas() if node.replicas else None)
        if leaf._level is not sharding or gradient._level is not sharding or state.grad_enabled:
            return False
        if advisor is not None:
            advisor.note_gradient(leaf, gradient)
        with advised_by(None):
            return self._take_global(leaf, gradient)

    def _take_local(self, leaf: Tensor, gradient: Tensor, replicas: Replicas | None) -> bool:
        if replicas is None or not replicas.is_syncing():
            return False
        self.rounds = self.rounds or replicas.new_rounds(self)
        self.rounds.add(replicas, leaf, gradient)
        return True

    def _take_global(self, leaf: Tensor, gradient: Tensor) -> bool:
        own, stored = layout_of(leaf), leaf.grad
        target = own.of_gradient
        if stored is not None and layout_of(stored).sbp != target.sbp:  # `no_sync` left it so
            gradient, stored, leaf._grad = stored + gradient, None, None
        elif partial_sum not in layout_of(gradient).sbp:
            return False
        source = layout_of(gradient)
        if state.defers_reduction and not (own.zero and own.zero.stage > 1):
            leaf._grad = gradient.clone() if stored is None else gradient + in_layout(stored, source)
            run_afterwards(leaf._node, leaf)
            return True
        hops = route(source.placement._mesh, source.sbp, target.sbp).hops
        before = [source.sbp, *(hop.sbp for hop in hops)]
        sums = [(old, hop) for old, hop in zip(before, hops) if hop.cost and partial_sum in [old[a] for a in hop.axes]]
        if sums:
            old, hop = sums[-1]
            self._add(leaf, in_layout(gradient, source.with_sbp(*old)), hop.axes, target.with_sbp(*hop.sbp))
        else:
            store(leaf, gradient)
        return True

    def _add(self, leaf: Tensor, gradient: Tensor, axes: tuple[int, ...], summed: Layout) -> None:
        whole, cut = dense_like(leaf._meta, leaf.shape), summed.sbp[axes[0]]._dim

        def deliver(piece: Tensor) -> None:
            store(leaf, wrapper(sharding, whole.with_layout(summed), piece), is_new=True)

        kind = _Kind(summed.placement, axes, whole.dtype, cut is not None)
        shape = summed.piece(whole.shape, summed.placement._index or 0).shape
        addends, nbytes = self.filling.get(kind, ([], 0))
        addends.append(Addend(gradient._inner, dense_like(whole, shape), cut, deliver))
        # The first rank's piece counts for all, so that all close the bucket together.
        nbytes += math.prod(layout_of(gradient).piece(whole.shape, 0).shape) * whole.dtype.itemsize
        self.filling[kind] = addends, nbytes
        if nbytes >= BUCKET_BYTES:
            self._close(kind)

    def _close(self, kind: _Kind) -> None:
        ranks = None if kind.placement._index is None else kind.placement._group(kind.axes)
        self.begin(ranks, self.filling.pop(kind)[0])

    def begin(self, ranks: Ranks | None, addends: Sequence[Addend], divisor: int = 1, owner: int = 0) -> None:
        if len(self.in_flight) == _MOST_IN_FLIGHT:
            self._end_oldest()
        cuts: Cuts = tuple(addend.cut for addend in addends if addend.cut is not None)
        ticket = None if ranks is None else begin_sum(*(x.piece for x in addends), attributes=(ranks, cuts, owner))
        self.in_flight.append(_Flight(ticket, tuple(x.sum for x in addends), divisor, [x.deliver for x in addends]))

    def _end_oldest(self) -> None:
        ticket, metas, divisor, deliveries = self.in_flight.popleft()
        sums = [nothing() for _ in metas] if ticket is None else end_sum(ticket, attributes=(metas, divisor))
        for deliver, piece in zip(deliveries, sums):
            deliver(piece)

    def drain(self) -> None:
        while self.in_flight:
            self._end_oldest()

    def finish(self) -> None:
        for kind in list(self.filling):
            self._close(kind)
        if self.rounds is not None:
            self.rounds.finish()
        self.drain()


def dense_like(meta: Meta, shape: Sequence[int]) -> Meta:
    return meta.fresh(shape, order=memory_order(meta.shape, [meta]))


def _defers_reduction() -> bool:
    return state.defers_reduction
