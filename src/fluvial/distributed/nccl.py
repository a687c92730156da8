"""The collectives of `transport` for CuPy's arrays, queued on the current stream by NCCL.

Each returns whether it has done the work, which it cannot without NCCL, or if ranks share a GPU. The ranks still
`agree` over MPI first, since NCCL would wait for ever on calls that do not match.
"""

from __future__ import annotations

import functools
import importlib
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.backends.cuda import runtime
from fluvial.distributed.env import get_rank
from fluvial.distributed.explicit.arrays import swap
from fluvial.distributed.job import Ranks
from fluvial.distributed.packing import as_bits, dense, packed, unpack
from fluvial.distributed.transport import agree, count_traffic
from fluvial.ir import dtypes

# From nccl.h.
_DATA_TYPES = {
    "int8": 0, "uint8": 1, "bool": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5, "float16": 6, "float32": 7,
    "complex64": 7, "float64": 8, "complex128": 8, "bfloat16": 9,
}  # fmt: skip
_OPERATORS = {"SUM": 0, "PRODUCT": 1, "MAX": 2, "MIN": 3, "AVG": 4}
_BYTE = _DATA_TYPES["uint8"]


def _library() -> Any:
    return importlib.import_module("cupy.cuda.nccl")


@functools.cache
def communicator(ranks: Ranks) -> Any:
    """None on all the ranks, if one of them cannot take part."""
    try:
        name, gpu = bytes(_library().get_unique_id()), f"{socket.gethostname()} {runtime.bus_id()}".encode()
    except (AttributeError, ImportError, RuntimeError):
        name, gpu = b"", b""
    gpus = swap("start of NCCL", ranks, [gpu] * len(ranks))
    if not all(gpus) or len(set(gpus)) < len(ranks):
        return None
    name = swap("start of NCCL", ranks, [name] * len(ranks))[0]
    return _library().NcclCommunicator(len(ranks), name, ranks.index(get_rank()))


def _stream() -> int:
    return int(runtime.current_stream().ptr)


def can_reduce(ranks: Ranks, dtype: np.dtype[Any], op: str = "SUM") -> bool:
    """NCCL's comparisons may lose a NaN, and it knows complex numbers only as pairs."""
    kind = dtypes.of_numpy(dtype)
    is_exact = op in ("SUM", "AVG") or (op == "PRODUCT" and not kind.is_complex) or not dtypes.is_inexact(kind)
    return dtype.name in _DATA_TYPES and op in _OPERATORS and is_exact and communicator(ranks) is not None


def reduce(facts: str, ranks: Ranks, out: Any, x: Any, op: str, root: int | None, sizes: Sequence[int]) -> None:
    """Of dense arrays: to `root`, or in parts of `sizes` to each rank, or with neither, whole to all."""
    group, width = communicator(ranks), 2 if x.dtype.kind == "c" else 1
    op = {"SUM": "MAX", "PRODUCT": "MIN"}.get(op, op) if x.dtype == bool else op
    how = _DATA_TYPES[x.dtype.name], _OPERATORS[op]
    count_traffic(facts, ranks, x.nbytes * (2 if root is None and not sizes else 1))
    if root is not None:
        group.reduce(x.data.ptr, out.data.ptr, x.size * width, *how, root, _stream())
    elif not sizes:
        group.allReduce(x.data.ptr, out.data.ptr, x.size * width, *how, _stream())
    elif len(set(sizes)) == 1:
        group.reduceScatter(x.data.ptr, out.data.ptr, out.size * width, *how, _stream())
    else:
        _library().groupStart()
        for place, (start, size) in enumerate(_spans(x, sizes)):
            group.reduce(start, out.data.ptr, size // x.itemsize * width, *how, place, _stream())
        _library().groupEnd()


def _spans(x: Any, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """The address and the bytes of each of the consecutive parts of `x` that have so many elements."""
    return [(x.data.ptr + sum(sizes[:place]) * x.itemsize, size * x.itemsize) for place, size in enumerate(sizes)]


def exchange(facts: str, ranks: Ranks, out: Any, x: Any, sent: Sequence[int] | None, wanted: Sequence[int]) -> None:
    """Of dense arrays: each rank is sent its part of `x`, or with no sizes the whole, and `out` takes what comes."""
    group = communicator(ranks)
    count_traffic(facts, ranks, out.nbytes if sent is None else x.nbytes)
    if sent is None and len(set(wanted)) == 1:
        return group.allGather(x.data.ptr, out.data.ptr, x.nbytes, _BYTE, _stream())
    outgoing = [(x.data.ptr, x.nbytes)] * len(ranks) if sent is None else _spans(x, sent)
    _library().groupStart()
    for call, parts in (group.send, outgoing), (group.recv, _spans(out, wanted)):
        for peer, (address, nbytes) in enumerate(parts):
            if nbytes:
                call(address, nbytes, _BYTE, peer, _stream())
    _library().groupEnd()


def copy_from(facts: str, ranks: Ranks, out: Any, x: Any, root: int) -> None:
    """Of dense arrays. The root's `out` may be empty."""
    own = x if get_rank() == ranks[root] else out
    count_traffic(facts, ranks, own.nbytes)
    communicator(ranks).broadcast(own.data.ptr, (out if out.size else own).data.ptr, own.nbytes, _BYTE, root, _stream())


def all_reduce(ranks: Ranks, xp: Any, out: Any, x: Any) -> bool:
    if applies := can_reduce(ranks, x.dtype):
        reduce(agree("all-reduce", ranks, x), ranks, out, dense(xp, x), "SUM", None, ())
    return applies


def reduce_scatter(ranks: Ranks, dim: int, xp: Any, out: Any, x: Any) -> bool:
    if applies := can_reduce(ranks, x.dtype):
        facts, parts = agree("reduce-scatter", ranks, x), xp.array_split(x, len(ranks), dim)
        reduce(facts, ranks, out, packed(xp, parts), "SUM", None, [part.size for part in parts])
    return applies


def all_gather(ranks: Ranks, dim: int, xp: Any, out: Any, x: Any) -> bool:
    if applies := communicator(ranks) is not None:
        _exchange_into(agree("all-gather", ranks, out), ranks, xp, out, dim, dense(xp, x), None)
    return applies


def all_to_all(ranks: Ranks, joined: int, cut: int, xp: Any, out: Any, x: Any) -> bool:
    if applies := communicator(ranks) is not None:
        facts, parts = (
            agree("all-to-all", ranks, x, x.shape[cut], out.shape[joined]),
            xp.array_split(x, len(ranks), cut),
        )
        _exchange_into(facts, ranks, xp, out, joined, packed(xp, parts), [part.size for part in parts])
    return applies


def _exchange_into(facts: str, ranks: Ranks, xp: Any, out: Any, dim: int, x: Any, sent: Sequence[int] | None) -> None:
    parts, lands_in_place = xp.array_split(out, len(ranks), dim), all(size == 1 for size in out.shape[:dim])
    received = out if lands_in_place else xp.empty(out.size, as_bits(out).dtype)
    exchange(facts, ranks, received, x, sent, [part.size for part in parts])
    if not lands_in_place:
        unpack(received, parts)


def broadcast(ranks: Ranks, xp: Any, out: Any, x: Any) -> bool:
    if applies := communicator(ranks) is not None:
        copy_from(agree("broadcast", ranks, out), ranks, out, dense(xp, x), 0)
    return applies
