"""The collectives, on flat NumPy arrays. A `root` is a position in `ranks`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.distributed.env import get_rank
from fluvial.distributed.job import Ranks, job
from fluvial.distributed.transport import agree, as_bytes, begin_collective, summable

Sizes = tuple[int, ...]
_LOGICAL = {"SUM": "LOR", "MAX": "LOR", "BOR": "LOR", "PRODUCT": "LAND", "MIN": "LAND", "BAND": "LAND", "BXOR": "LXOR"}
_NO_BYTES = np.empty(0, np.uint8)


def _run(facts: str, ranks: Ranks, request: Any, nbytes: int) -> None:
    job().wait(begin_collective(facts, ranks, request, nbytes))


def _bytes(sizes: Sizes, x: np.ndarray) -> list[int]:
    return [size * x.itemsize for size in sizes]


def _addends(x: np.ndarray, op: str) -> tuple[np.ndarray, Any]:
    """A row for each element as MPI can reduce it, and the operator that does."""
    rows = np.asarray(x, summable(x.dtype), order="C")[:, None]
    if op in ("MIN", "MAX") and rows.dtype.kind == "f":  # MPI's comparisons may lose a NaN, so a flag goes along
        rows = np.hstack([rows, np.isnan(rows) * rows.dtype.type(1 if op == "MAX" else -1)])
    name = _LOGICAL[op] if x.dtype == bool else {"AVG": "SUM", "PRODUCT": "PROD"}.get(op, op)
    return rows, getattr(job().mpi, name)


def reduce(facts: str, ranks: Ranks, out: np.ndarray, x: np.ndarray, op: str, root: int | None, sizes: Sizes) -> None:
    """To `root`, or in parts of `sizes` to each rank, or with neither, whole to all."""
    (rows, operator), group = _addends(x, op), job().group(ranks)
    width = rows.shape[1]
    total = out[:, None] if (width, rows.dtype) == (1, out.dtype) else np.empty((out.size, width), rows.dtype)
    if root is not None:
        request = group.Ireduce(rows, total if get_rank() == ranks[root] else None, operator, root)
    elif sizes:
        request = group.Ireduce_scatter(rows, total, [size * width for size in sizes], operator)
    else:
        request = group.Iallreduce(rows, total, operator)
    _run(facts, ranks, request, rows.nbytes + (total.nbytes if root is None and not sizes else 0))
    with np.errstate(all="ignore"):
        if width == 2:
            out[...] = np.where(total[:, 1], np.nan, total[:, 0])
        elif op == "AVG" or total.dtype != out.dtype:
            out[...] = total[:, 0] / len(ranks) if op == "AVG" else total[:, 0]


def broadcast(facts: str, ranks: Ranks, out: np.ndarray, x: np.ndarray, root: int) -> None:
    buffer = as_bytes(x if get_rank() == ranks[root] else out)
    _run(facts, ranks, job().group(ranks).Ibcast(buffer, root), buffer.nbytes)


def all_gather(facts: str, ranks: Ranks, out: np.ndarray, x: np.ndarray, sizes: Sizes) -> None:
    _run(facts, ranks, job().group(ranks).Iallgatherv(as_bytes(x), (as_bytes(out), _bytes(sizes, x))), out.nbytes)


def gather(facts: str, ranks: Ranks, out: np.ndarray, x: np.ndarray, root: int) -> None:
    _run(facts, ranks, job().group(ranks).Igather(as_bytes(x), as_bytes(out), root), x.nbytes)


def scatter(facts: str, ranks: Ranks, out: np.ndarray, x: np.ndarray, root: int) -> None:
    _run(facts, ranks, job().group(ranks).Iscatter(as_bytes(x), as_bytes(out), root), x.nbytes)


def _sizes_of_all(facts: str, ranks: Ranks, sizes: Sequence[Any]) -> np.ndarray:
    own = np.array(sizes, np.int64)
    every = np.empty((len(ranks), *own.shape), np.int64)
    job().complete(job().group(ranks).Iallgather(own, every), ranks, ranks, facts)
    return every


def check_sizes_match(facts: str, ranks: Ranks, sent: Sizes, wanted: Sizes) -> None:
    every = _sizes_of_all(facts, ranks, [sent, wanted])
    for sender, receiver in np.argwhere(every[:, 0] != every[:, 1].T):
        raise RuntimeError(
            f"{facts}: rank {ranks[sender]} sends {every[sender, 0, receiver]} elements to rank {ranks[receiver]},"
            f" which expects {every[receiver, 1, sender]}. Make their sizes match."
        )


def all_to_all(facts: str, ranks: Ranks, out: np.ndarray, x: np.ndarray, sent: Sizes, wanted: Sizes) -> None:
    check_sizes_match(facts, ranks, sent, wanted)
    request = job().group(ranks).Ialltoallv((as_bytes(x), _bytes(sent, x)), (as_bytes(out), _bytes(wanted, x)))
    _run(facts, ranks, request, x.nbytes)


def barrier(facts: str, ranks: Ranks, out: np.ndarray, x: np.ndarray) -> None:
    """To agree on it, every rank has had to arrive."""


def withdraw(ranks: Ranks) -> None:
    """In place of a call that this rank has refused. The others then raise too, rather than wait for it."""
    with contextlib.suppress(RuntimeError):
        agree("refused call", ranks, _NO_BYTES)


def swap(name: str, ranks: Ranks, messages: Sequence[bytes]) -> list[bytes]:
    """Send each rank its message, of any length. Returns those for this one."""
    if len(ranks) == 1:
        return list(messages)
    facts, distinct = agree(name, ranks, _NO_BYTES), dict.fromkeys(messages)
    starts = dict(zip(distinct, itertools.accumulate(map(len, distinct), initial=0)))
    lengths = list(map(len, messages))
    incoming = _sizes_of_all(facts, ranks, lengths)[:, ranks.index(get_rank())]
    sent, received = np.frombuffer(b"".join(distinct), np.uint8), np.empty(incoming.sum(), np.uint8)
    outgoing = sent, (lengths, [starts[message] for message in messages])
    _run(facts, ranks, job().group(ranks).Ialltoallv(outgoing, (received, incoming.tolist())), sum(lengths))
    return [part.tobytes() for part in np.split(received, incoming.cumsum()[:-1])]
