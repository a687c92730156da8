"""Messages between two ranks. Each says what it holds, so that a wrong receive is an error rather than garbage.

Receives are matched here, not by MPI, in the order in which they were posted. That needs no MPI in a lone process.
"""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

from fluvial.distributed.env import get_rank, get_world_size
from fluvial.distributed.job import Operation, Ranks, job
from fluvial.distributed.transport import as_bytes, bytes_sent, traffic
from fluvial.ir import dtypes

_TAG = 1  # below those of the messages of global tensors
_DTYPES = [dtype._numpy for dtype in dtypes.BY_NAME.values()]


class Message(NamedTuple):
    source: int
    topic: tuple[int, int]  # the group's key, and the user's tag
    array: np.ndarray


class _Receive:
    """It has the method by which the job tests one of MPI's requests."""

    def __init__(self, sources: Ranks, topic: tuple[int, int]) -> None:
        self.sources, self.topic = sources, topic
        self.message: Message | None = None

    def Test(self) -> bool:
        _take_arrivals()
        if self.message is None and not any(map(_may_still_send, self.sources)):
            del _posted[next(ticket for ticket, receive in _posted.items() if receive is self)]
            raise RuntimeError(
                f"rank {get_rank()} is waiting for a message with tag {self.topic[1]} from one of the ranks"
                f" {list(self.sources)}, but none of them is left to send it. Match each receive with a send."
            )
        return self.message is not None


_tickets = itertools.count()
_posted: dict[int, _Receive] = {}
_unclaimed: list[Message] = []
_arriving: list[tuple[int, object, np.ndarray]] = []  # sources, requests and buffers
_arrived: Counter[int] = Counter()


def _may_still_send(rank: int) -> bool:
    if rank == get_rank():
        return False
    begun = job().finished.get(rank)
    return begun is None or begun["mail", rank, get_rank()] > _arrived[rank]


def _deliver(source: int, packed: np.ndarray) -> None:
    key, tag, dtype, ndim = packed[:32].view(np.int64).tolist()
    shape, data = np.split(packed[32:], [8 * ndim])
    message = Message(source, (key, tag), data.view(_DTYPES[dtype]).reshape(shape.view(np.int64)))
    for receive in _posted.values():
        if receive.message is None and receive.topic == message.topic and source in receive.sources:
            receive.message = message
            return
    _unclaimed.append(message)


def _take_arrivals() -> None:
    if get_world_size() == 1:
        return
    status = job().mpi.Status()
    while probed := job().world.Improbe(tag=_TAG, status=status):
        buffer = np.empty(status.count, np.uint8)
        _arriving.append((status.source, probed.Irecv(buffer), buffer))
    slow: list[tuple[int, object, np.ndarray]] = []  # which later messages from the same rank must not overtake
    for source, request, buffer in _arriving:
        if request.Test() and all(source != other for other, _, _ in slow):  # type: ignore[attr-defined]
            _arrived[source] += 1
            _deliver(source, buffer)
        else:
            slow.append((source, request, buffer))
    _arriving[:] = slow


def send(rank: int, topic: tuple[int, int], x: np.ndarray) -> None:
    """Returns at once, having sent a copy."""
    header = np.array([*topic, _DTYPES.index(x.dtype), x.ndim, *x.shape], np.int64)
    packed = np.concatenate([as_bytes(header), as_bytes(x)])
    if rank == get_rank():
        return _deliver(rank, packed)
    this = job()
    this.outbox.post(this.world.Isend(packed, rank, _TAG), packed)
    this.begun["mail", get_rank(), rank] += 1
    traffic["send"] += 1
    bytes_sent["send"] += x.nbytes


def post(sources: Ranks, topic: tuple[int, int]) -> int:
    """Lay claim to the next message on `topic` from any of `sources`. Returns a ticket for it."""
    receive = _posted[ticket := next(_tickets)] = _Receive(sources, topic)
    for place, message in enumerate(_unclaimed):
        if message.topic == topic and message.source in sources:
            receive.message = _unclaimed.pop(place)
            break
    return ticket


def has_arrived(ticket: int) -> bool:
    _take_arrivals()
    return ticket not in _posted or _posted[ticket].message is not None


def collect(ticket: int, may_retry: bool = False) -> Message:
    """Unless the caller `may_retry`, a receive that times out gives up its claim, so that it swallows no message."""
    if ticket not in _posted:
        raise RuntimeError("wait: this receive has failed already. Post another.")
    receive = _posted[ticket]
    try:
        if not receive.Test():
            job().wait(Operation(receive, None, 0, (), f"message from one of the ranks {list(receive.sources)}"))
    except BaseException:
        if not may_retry:
            _posted.pop(ticket, None)
        raise
    message = _posted.pop(ticket).message
    assert message is not None
    traffic["receive"] += 1
    return message
