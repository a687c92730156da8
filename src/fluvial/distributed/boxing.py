"""Changes the layout of a global tensor's pieces. OneFlow calls this boxing."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.meta import Meta
from fluvial.core.primitive import Piece
from fluvial.core.tensor import Tensor, blank, operand
from fluvial.distributed.collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    nothing,
    receive,
    reduce_scatter,
    send,
)
from fluvial.distributed.env import get_rank
from fluvial.distributed.layout import Layout
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.sbp import sbp as Sbp
from fluvial.ir.dtypes import dtype as DType
from fluvial.primitives.creation import CONTIGUOUS, full_like, zeros_like
from fluvial.primitives.joining import concatenate, embed


def cost(whole: Meta, source: Sbp, target: Sbp, count: int) -> float:
    """The bytes that `count` ranks send in all, to change a tensor's sbp."""
    if source in (target, broadcast) or target == partial_sum:
        return 0
    gathering = whole.numel * whole.dtype.itemsize * (count - 1)
    if source == partial_sum:
        return 2 * gathering if target == broadcast else gathering
    return gathering if target == broadcast else gathering / count


def boxed(piece: Tensor, whole: Meta, source: Layout, target: Layout) -> Tensor:
    """This rank's piece in the layout `target`. It may be `piece` itself, or a view of that."""
    if source.placement != target.placement:
        return _between_placements(piece, whole, source, target)
    ranks, index = source.placement._ranks, source.placement._index
    if index is None or len(ranks) == 1 or source.sbp == target.sbp:
        return piece
    (old,), (new,) = source.sbp, target.sbp
    wanted = target.piece(whole.shape, index)
    if old == broadcast:
        return zeros_like(piece) if new == partial_sum and index else _part(piece, source.piece(whole.shape, 0), wanted)
    if old._dim is not None and new == partial_sum:
        start = source.piece(whole.shape, index).start[old._dim]
        return embed(piece, attributes=(old._dim, start, 1, whole.shape[old._dim]))
    if old == partial_sum:
        collective = all_reduce if new == broadcast else reduce_scatter
    else:
        collective = all_gather if new == broadcast else all_to_all
    return collective(piece, attributes=(ranks, tuple(x._dim for x in (old, new) if x._dim is not None), wanted.shape))


def zeros(shape: tuple[int, ...], dtype: DType) -> Tensor:
    return full_like(blank(shape), operand(0), attributes=(dtype, CONTIGUOUS))


def _part(piece: Tensor, held: Piece, wanted: Piece) -> Tensor:
    for dim, (origin, start, length) in enumerate(zip(held.start, *wanted)):
        if length != held.shape[dim]:
            piece = piece.narrow(dim, start - origin, length)
    return piece


def _overlap(a: Piece, b: Piece) -> Piece:
    start = tuple(map(max, a.start, b.start))
    stops = [min(i + m, j + n) for i, m, j, n in zip(*a, *b)]
    return Piece(start, tuple(max(stop - first, 0) for first, stop in zip(start, stops)))


def _deliveries(shape: Sequence[int], source: Layout, target: Layout, index: int) -> list[tuple[int, Piece]]:
    """The parts that make up the target's piece number `index`, and the rank that each comes from."""
    holders, receiver = source.placement._ranks, target.placement._ranks[index]
    if target.sbp == (partial_sum,) and index:
        return []
    wanted = target.piece(shape, index)
    if source.sbp == (broadcast,):
        parts = [(receiver if receiver in holders else holders[index % len(holders)], wanted)]
    else:
        parts = [(rank, _overlap(source.piece(shape, number), wanted)) for number, rank in enumerate(holders)]
    return [(rank, part) for rank, part in parts if all(part.shape)]


def _between_placements(piece: Tensor, whole: Meta, source: Layout, target: Layout) -> Tensor:
    """Each rank sends all that it has to before it receives anything, so none waits for another in a circle."""
    if source.sbp == (partial_sum,):
        summed = source.with_sbp(broadcast) if target.sbp == (partial_sum,) else source.with_sbp(*target.sbp)
        piece, source = boxed(piece, whole, source, summed), summed
    me, held = get_rank(), source.piece(whole.shape, source.placement._index or 0)
    for index, receiver in enumerate(target.placement._ranks):
        for sender, part in _deliveries(whole.shape, source, target, index):
            if sender == me != receiver:
                send(_part(piece, held, part), attributes=(receiver,))
    if target.placement._index is None:
        return nothing()
    parts = [
        _part(piece, held, part) if sender == me else receive(attributes=(sender, part.shape, whole.dtype))
        for sender, part in _deliveries(whole.shape, source, target, target.placement._index)
    ]
    if not parts:
        return zeros(target.piece(whole.shape, target.placement._index).shape, whole.dtype)
    return parts[0] if len(parts) == 1 else concatenate(*parts, attributes=(source.sbp[0]._dim,))
