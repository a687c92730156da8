"""The collectives of `arrays` on CuPy's flat arrays, by NCCL."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluvial.distributed import nccl, packing
from fluvial.distributed.env import get_rank
from fluvial.distributed.explicit import arrays
from fluvial.distributed.explicit.arrays import Sizes
from fluvial.distributed.explicit.groups import ProcessGroup
from fluvial.distributed.job import Ranks
from fluvial.distributed.transport import agree


def _only(place: int, size: int, ranks: Ranks) -> list[int]:
    return [size * (other == place) for other in range(len(ranks))]


def _all_gather(facts: str, ranks: Ranks, out: Any, x: Any, sizes: Sizes) -> None:
    nccl.exchange(facts, ranks, out, x, None, sizes)


def _gather(facts: str, ranks: Ranks, out: Any, x: Any, root: int) -> None:
    wanted = [x.size * (get_rank() == ranks[root])] * len(ranks)
    nccl.exchange(facts, ranks, out, x, _only(root, x.size, ranks), wanted)


def _scatter(facts: str, ranks: Ranks, out: Any, x: Any, root: int) -> None:
    sent = [out.size * (get_rank() == ranks[root])] * len(ranks)
    nccl.exchange(facts, ranks, out, x, sent, _only(root, out.size, ranks))


def _all_to_all(facts: str, ranks: Ranks, out: Any, x: Any, sent: Sizes, wanted: Sizes) -> None:
    arrays.check_sizes_match(facts, ranks, sent, wanted)
    nccl.exchange(facts, ranks, out, x, sent, wanted)


_TWINS: dict[Any, Callable[..., None]] = {
    arrays.reduce: nccl.reduce, arrays.broadcast: nccl.copy_from, arrays.all_gather: _all_gather,
    arrays.gather: _gather, arrays.scatter: _scatter, arrays.all_to_all: _all_to_all,
}  # fmt: skip


def run_by_nccl(
    name: str, group: ProcessGroup, shared: Sizes, run: Callable[..., None], options: Any, xp: Any, *buffers: Any
) -> bool:
    (out, *parts), ranks = buffers, group._ranks
    x = packing.packed(xp, parts or [out[:0]])
    if len(ranks) == 1:
        packing.unpack(x, [out])
        return True
    if not (nccl.can_reduce(ranks, out.dtype, options[0]) if run is arrays.reduce else nccl.communicator(ranks)):
        return False
    _TWINS[run](agree(name, ranks, out, *shared or (1,)), ranks, out, x, *options)
    return True
