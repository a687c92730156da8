"""Changes the layout of a global tensor's pieces. OneFlow calls this boxing."""

from __future__ import annotations

from fluvial.core.meta import Meta
from fluvial.core.tensor import Tensor
from fluvial.distributed.collectives import all_gather, all_reduce, all_to_all, reduce_scatter
from fluvial.distributed.deliveries import delivered
from fluvial.distributed.env import get_rank
from fluvial.distributed.layout import Layout, part_of
from fluvial.distributed.routes import before_moving, route, without_repeats
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.primitives.creation import zeros_like
from fluvial.primitives.joining import embed


def boxed(piece: Tensor, whole: Meta, source: Layout, target: Layout) -> Tensor:
    """This rank's piece in the layout `target`. It may be `piece` itself, or a view of that."""
    if (device := target.placement._device) is not source.placement._device:
        piece = piece if source.placement._index is None else piece.to(device)
        source, whole = source._replace(placement=source.placement._on(device.type)), whole.on(device)
    if source.placement != target.placement:
        sent = before_moving(source, target)
        return delivered(boxed(piece, whole, source, sent), whole, sent, target)
    if source.placement._index is not None:
        for axes, sbp, _ in route(source.placement._mesh, source.sbp, target.sbp).hops:
            old, source = source, source.with_sbp(*sbp)
            piece = _along(axes, piece, whole, old, source) if axes else delivered(piece, whole, old, source)
    return piece


def boxed_to_read(piece: Tensor, whole: Meta, source: Layout, target: Layout) -> Tensor:
    """`boxed`, on one placement, for a result that nothing writes to. What was expanded stays so."""
    repeated, sbp = without_repeats(whole, source.sbp, target.sbp)
    if not repeated or source.placement._index is None:
        return boxed(piece, whole, source, target)
    for dim in repeated:
        piece = piece.narrow(dim, 0, 1)
    distinct = whole.fresh([1 if dim in repeated else size for dim, size in enumerate(whole.shape, -whole.ndim)])
    piece = boxed(piece, distinct, source, target.with_sbp(*sbp))
    return piece.expand(target.piece(whole.shape, source.placement._index).shape)


def _along(axes: tuple[int, ...], piece: Tensor, whole: Meta, source: Layout, target: Layout) -> Tensor:
    ranks, index = source.placement._group(axes), source.placement._index or 0
    if len(ranks) == 1:
        return piece
    old, new = source.sbp[axes[0]], target.sbp[axes[0]]
    held, wanted = source.piece(whole.shape, index), target.piece(whole.shape, index)
    if old == broadcast:
        return zeros_like(piece) if new == partial_sum and get_rank() != ranks[0] else part_of(piece, held, wanted)
    if old._dim is not None and new == partial_sum:
        start = held.start[old._dim] - wanted.start[old._dim]
        return embed(piece, attributes=(old._dim, start, 1, wanted.shape[old._dim]))
    if old == partial_sum:
        collective = all_reduce if new == broadcast else reduce_scatter
    else:
        collective = all_gather if new == broadcast else all_to_all
    return collective(piece, attributes=(ranks, tuple(x._dim for x in (old, new) if x._dim is not None), wanted.shape))
