"""Notes which placements a computation passes tensors between, from which a pipeline's schedule follows."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator

from fluvial.core.device import Backend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Primitive
from fluvial.distributed.collectives import NOTHING
from fluvial.ir.steps import HostCall, Operand, Step

Move = tuple[frozenset[int], frozenset[int]]  # from these ranks to those


class _Watch(threading.local):
    moves: set[Move] | None = None


_watch = _Watch()


def _note(move: Move) -> None:
    if _watch.moves is not None:
        _watch.moves.add(move)


class AnnounceMove(Primitive):
    """An effect on every rank, so that a replay, which runs no Python, announces its moves too."""

    is_effect = True

    def infer(self, *, move: Move) -> Meta:
        return NOTHING

    def lower(self, backend: Backend, out: Operand, *, move: Move) -> list[Step]:
        return [HostCall(functools.partial(_note, move), ())]


announce_move = AnnounceMove()


@contextlib.contextmanager
def watching_moves() -> Iterator[set[Move]]:
    moves: set[Move] = set()
    outer, _watch.moves = _watch.moves, moves
    try:
        yield moves
    finally:
        _watch.moves = outer
