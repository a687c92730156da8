"""Moves NumPy arrays between ranks."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluvial.distributed.env import get_rank
from fluvial.distributed.job import IN_STEP, Operation, Ranks, job
from fluvial.distributed.messages import Receipt
from fluvial.distributed.packing import unpack
from fluvial.distributed.stalls import by_rank
from fluvial.ir import dtypes
from fluvial.ir.naming import checksum

_FIRST_TAG, _LANES = 100, 32000  # every MPI has tags up to 32767

# For each kind of operation on tensors, how often this rank has taken part, and its share of the bytes in a ring.
traffic: Counter[str] = Counter()
bytes_sent: Counter[str] = Counter()


def as_bytes(array: np.ndarray) -> np.ndarray:
    """Shares the memory of a contiguous array, as all results are. MPI then needs to know no dtypes."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def summable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """MPI has no 16-bit floats."""
    return dtypes.widened(dtypes.of_numpy(dtype))._numpy


def _addends(array: np.ndarray) -> tuple[np.ndarray, Any]:
    """`array` as MPI can add it up, and the operator that does."""
    return np.asarray(array, summable(array.dtype), order="C"), job().mpi.LOR if array.dtype == bool else job().mpi.SUM


def agree(name: str, ranks: Ranks, whole: np.ndarray, *details: int) -> str:
    """MPI would pair any two collectives, and give garbage. So first the ranks check that theirs are alike.

    Returns the collective's description.
    """
    this, facts = job(), f"{name} of {whole.dtype}{list(details or whole.shape)}"
    mark = checksum(facts)
    extremes = np.array([mark, -mark])
    this.complete(this.group(ranks).Iallreduce(this.mpi.IN_PLACE, extremes, this.mpi.MAX), ranks, ranks, facts)
    if extremes[0] != -extremes[1]:
        own, every = np.array([facts.encode()], "S512"), np.empty(len(ranks), "S512")
        this.complete(this.group(ranks).Iallgather(as_bytes(own), as_bytes(every)), ranks, ranks, facts)
        began = by_rank({rank: f"began the {theirs.decode(errors='replace')}" for rank, theirs in zip(ranks, every)})
        raise RuntimeError(
            f"rank {get_rank()} began the {facts}, but another rank began something else.\n{began}\n{IN_STEP}"
        )
    return facts


def begin_collective(facts: str, ranks: Ranks, request: Any, nbytes: int) -> Operation:
    count_traffic(facts, ranks, nbytes)
    return job().begin(request, ranks, ranks, facts)


def count_traffic(facts: str, ranks: Ranks, nbytes: int) -> None:
    """`nbytes` would go round a ring of the ranks."""
    kind = facts.partition(" ")[0].replace("-", "_")
    traffic[kind] += 1
    bytes_sent[kind] += nbytes * (len(ranks) - 1) // len(ranks)


def _run(facts: str, ranks: Ranks, request: Any, nbytes: int) -> None:
    job().wait(begin_collective(facts, ranks, request, nbytes))


def all_reduce(ranks: Ranks, out: np.ndarray, x: np.ndarray) -> None:
    facts = agree("all-reduce", ranks, x)
    addends, add = _addends(x)
    total = out if out.dtype == addends.dtype else np.empty_like(addends)
    _run(facts, ranks, job().group(ranks).Iallreduce(addends, total, add), 2 * total.nbytes)
    if total is not out:
        out[...] = total


def reduce_scatter(ranks: Ranks, dim: int, out: np.ndarray, x: np.ndarray) -> None:
    facts = agree("reduce-scatter", ranks, x)
    addends, add = _addends(np.moveaxis(x, dim, 0))
    parts = np.array_split(addends, len(ranks))
    total = np.empty_like(parts[ranks.index(get_rank())])
    request = job().group(ranks).Ireduce_scatter(addends, total, [part.size for part in parts], add)
    _run(facts, ranks, request, addends.nbytes)
    out[...] = np.moveaxis(total, 0, dim)


def all_gather(ranks: Ranks, dim: int, out: np.ndarray, x: np.ndarray) -> None:
    facts = agree("all-gather", ranks, out)
    parts, sent = np.array_split(out, len(ranks), dim), as_bytes(x)
    lands_in_place = math.prod(out.shape[:dim]) == 1
    received = as_bytes(out) if lands_in_place else np.empty(out.nbytes, np.uint8)
    _run(facts, ranks, job().group(ranks).Iallgatherv(sent, (received, [part.nbytes for part in parts])), out.nbytes)
    if not lands_in_place:
        unpack(received.view(out.dtype), parts)


def all_to_all(ranks: Ranks, joined: int, cut: int, out: np.ndarray, x: np.ndarray) -> None:
    facts = agree("all-to-all", ranks, x, x.shape[cut], out.shape[joined])
    outgoing, incoming = np.array_split(x, len(ranks), cut), np.array_split(out, len(ranks), joined)
    sent = np.concatenate([as_bytes(part) for part in outgoing]), [part.nbytes for part in outgoing]
    received = np.empty(out.nbytes, np.uint8), [part.nbytes for part in incoming]
    _run(facts, ranks, job().group(ranks).Ialltoallv(sent, received), x.nbytes)
    unpack(received[0].view(out.dtype), incoming)


def broadcast(ranks: Ranks, out: np.ndarray, x: np.ndarray) -> None:
    facts = agree("broadcast", ranks, out)
    if get_rank() == ranks[0]:
        out[...] = x
    _run(facts, ranks, job().group(ranks).Ibcast(as_bytes(out)), out.nbytes)


class _Lane(threading.local):
    tag = _FIRST_TAG


_lane = _Lane()


@contextlib.contextmanager
def in_lane(number: int) -> Iterator[None]:
    """Messages in this block meet only those of the same lane, so ranks may run such blocks in different orders."""
    outer, _lane.tag = _lane.tag, _FIRST_TAG + 1 + number % _LANES
    try:
        yield
    finally:
        _lane.tag = outer


def send(rank: int, x: np.ndarray) -> None:
    """Returns at once. It sends a copy, because the tensor's memory may be used again before the message has left."""
    this, message = job(), as_bytes(x.copy())
    this.outbox.post(this.world.Isend(message, rank, _lane.tag), message)
    this.begun["message", get_rank(), rank, _lane.tag] += 1
    traffic["send"] += 1
    bytes_sent["send"] += message.nbytes


def receive(rank: int, out: np.ndarray) -> None:
    traffic["receive"] += 1
    this, facts = job(), f"message of {out.dtype}{list(out.shape)}"
    request = Receipt(this.mpi, this.world, as_bytes(out), rank, _lane.tag, facts)
    this.complete(request, ("message", rank, get_rank(), _lane.tag), (rank,), facts)


def exchange(facts: np.ndarray) -> np.ndarray:
    """Every rank's `facts`, stacked. They have one shape and dtype everywhere."""
    this, sent = job(), as_bytes(facts)
    stacked = np.empty((len(this.everyone), *facts.shape), facts.dtype)
    request = this.control.Iallgather(sent, as_bytes(stacked))
    this.complete(request, "control", this.everyone, "exchange of shapes or seeds")
    return stacked
