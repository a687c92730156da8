"""Changes a tensor's layout by messages: each rank is sent the parts of its new piece that it lacks."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from fluvial.core.meta import Meta
from fluvial.core.primitive import Piece
from fluvial.core.tensor import Tensor
from fluvial.distributed.collectives import Shape, nothing, receive, send, zeros
from fluvial.distributed.env import get_rank
from fluvial.distributed.layout import Layout, overlap, part_of
from fluvial.distributed.placements import coordinates
from fluvial.distributed.sbp import partial_sum
from fluvial.primitives.mutation import write


class Delivery(NamedTuple):
    sender: int
    receiver: int
    part: Piece


@functools.lru_cache(maxsize=1024)
def deliveries(shape: Shape, source: Layout, target: Layout) -> list[Delivery]:
    """All the parts of all the target's pieces. The source has partial sums only if the target is its twin."""
    holders: dict[Piece, list[int]] = {}
    for index, rank in enumerate(source.placement._ranks):
        holders.setdefault(source.piece(shape, index), []).append(rank)
    found = []
    turns = itertools.count()  # replicas share the sending
    for index, receiver in enumerate(target.placement._ranks):
        wanted, place = target.piece(shape, index), coordinates(target.placement._mesh, index)
        if partial_sum in source.sbp:
            found.append(Delivery(source.placement._ranks[index], receiver, wanted))
        elif not any(place[axis] for axis in target.axes_of(partial_sum)):  # the others hold zeros
            turn = next(turns)
            for held, ranks in holders.items():
                sender = receiver if receiver in ranks else ranks[turn % len(ranks)]
                found.append(Delivery(sender, receiver, overlap(held, wanted)))
    return [delivery for delivery in found if all(delivery.part.shape)]


@functools.lru_cache(maxsize=1024)
def _own_deliveries(shape: Shape, source: Layout, target: Layout) -> tuple[list[Delivery], list[Delivery]]:
    every, me = deliveries(shape, source, target), get_rank()
    return [one for one in every if one.sender == me != one.receiver], [one for one in every if one.receiver == me]


def delivered(piece: Tensor, whole: Meta, source: Layout, target: Layout) -> Tensor:
    """Each rank sends all that it has to before it receives anything, so none waits for another in a circle."""
    if source.placement._index is None and target.placement._index is None:
        return nothing()
    outgoing, incoming = _own_deliveries(whole.shape, source, target)
    held = source.piece(whole.shape, source.placement._index or 0)
    for _, receiver, part in outgoing:
        send(part_of(piece, held, part), attributes=(receiver,))
    if target.placement._index is None:
        return nothing()
    device = target.placement._device
    parts = [
        part_of(piece, held, part) if sender == me else receive(attributes=(sender, part.shape, whole.dtype, device))
        for sender, me, part in incoming
    ]
    if len(parts) == 1:
        return parts[0]
    wanted = target.piece(whole.shape, target.placement._index)
    result = zeros(wanted.shape, whole.dtype, device)
    for delivery, arrived in zip(incoming, parts):
        write(part_of(result, wanted, delivery.part), arrived)
    return result
