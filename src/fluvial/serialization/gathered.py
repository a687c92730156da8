"""Global tensors in a checkpoint of one file, which one rank writes or reads for all."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fluvial.core.tensor import Tensor
from fluvial.distributed.conversion import from_whole
from fluvial.distributed.env import get_rank, get_world_size
from fluvial.distributed.job import IN_STEP
from fluvial.distributed.layout import Layout
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.relayout import in_layout
from fluvial.distributed.unison import on_rank, together
from fluvial.ops import zeros
from fluvial.serialization.copying import attributes_of, leaf_of, memory_of
from fluvial.serialization.parcels import put_together, taken_apart


def _checked_rank(rank: Any, caller: str, name: str) -> int:
    if isinstance(rank, bool) or not hasattr(rank, "__index__"):
        raise TypeError(f"{caller}: `{name}` must be an int, but got {rank!r}.")
    if not 0 <= rank < get_world_size():
        raise ValueError(f"{caller}: `{name}` is {rank}, but the job has {get_world_size()} ranks.")
    return operator.index(rank)


def _like(original: Tensor, data: Tensor) -> Tensor:
    result = leaf_of(type(original), data, original.requires_grad)
    result.__dict__.update(attributes_of(original))
    return result


def _converted(tensors: Sequence[Tensor], convert: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """Tied tensors stay so."""
    distinct: dict[Hashable, Tensor] = {memory_of(x): x for x in tensors}
    data = {memory: convert(x.detach()) for memory, x in distinct.items()}
    return [_like(x, data[memory_of(x)]) for x in tensors]


def save_on(rank: Any, obj: Any, write: Callable[[Any], None]) -> None:
    parts: list[Any] = []

    def survey() -> tuple[int, list[Any]]:
        parts.extend(taken_apart(obj))
        facts = [(x.shape, x.dtype, x.placement, x.sbp) for x in parts[1] if x.is_global]
        return _checked_rank(rank, "save", "global_dst_rank"), facts

    surveys = together("save", survey)
    if any(one != surveys[0] for one in surveys):
        raise RuntimeError(f"save: the ranks passed different global tensors, or `global_dst_rank`. {IN_STEP}")
    (rest, tensors), there = parts, Layout.whole_on(Placement("cpu", [rank]))

    wholes = _converted(tensors, lambda x: x if x.is_local else in_layout(x, there).to_local())
    on_rank(surveys[0][0], "save", lambda: write(put_together(rest, wholes)))


def load_on(rank: Any, read: Callable[[], Any], placement: Placement | None) -> Any:
    """What `rank` reads, with its tensors broadcast on `placement`, or else on that rank alone."""
    named = together("load", lambda: (_checked_rank(rank, "load", "global_src_rank"), placement))
    if len(set(named)) > 1:
        raise RuntimeError(f"load: the ranks passed different `global_src_rank` or `map_location`: {named}. {IN_STEP}")
    tensors: list[Tensor] = []

    def describe() -> tuple[bytes, list[Any]]:
        rest, tensors[:] = taken_apart(read())
        if any(x.is_meta for x in tensors):
            raise RuntimeError("load: a tensor on the meta device cannot be global. Leave `global_src_rank` out.")
        ties: dict[Hashable, int] = {}
        kinds = [(type(x), x.requires_grad, attributes_of(x)) for x in tensors]
        return rest, [(ties.setdefault(memory_of(x), n), x.shape, x.dtype, kinds[n]) for n, x in enumerate(tensors)]

    rest, facts = on_rank(named[0][0], "load", describe)
    there, made = Layout.whole_on(Placement("cpu", [rank])), list[Tensor]()
    for number, (first, shape, dtype, (kind, requires_grad, attributes)) in enumerate(facts):
        if first < number:
            data = made[first]
        elif get_rank() == rank:
            data = from_whole(tensors[number].detach().contiguous(), there.placement, there.sbp)
        else:
            data = zeros(shape, dtype=dtype, placement=there.placement, sbp=there.sbp)
        data = data.detach() if placement is None else in_layout(data.detach(), Layout.whole_on(placement))
        made.append(leaf_of(kind, data, requires_grad))
        made[-1].__dict__.update(attributes)
    return put_together(rest, made)


def broadcast_on(placement: Placement, obj: Any) -> Any:
    """`obj`, which every rank has read, with global tensors."""
    rest, tensors = taken_apart(obj)
    return put_together(rest, _converted(tensors, lambda x: from_whole(x, placement, Layout.whole_on(placement).sbp)))
