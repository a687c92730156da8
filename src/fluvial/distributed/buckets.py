"""Sums many tensors over ranks in one collective, which runs while the caller goes on.

`begin_sum` copies the addends and gives a ticket, and `end_sum` takes that and waits. Both are effects, so a compiled
step keeps its kernels between them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fluvial.backends.allocator import allocate
from fluvial.backends.cpu import CpuBackend
from fluvial.core.meta import Meta, meta_of
from fluvial.core.primitive import Primitive
from fluvial.distributed import transport
from fluvial.distributed.collectives import NOTHING
from fluvial.distributed.env import get_rank
from fluvial.distributed.job import Operation, Ranks, job
from fluvial.ir import dtypes
from fluvial.ir.naming import checksum
from fluvial.ir.steps import HostCall, Operand, Step

Cuts: TypeAlias = tuple[int, ...]  # for each addend, the dimension of which each rank gets a part. Empty for the whole

_tickets = itertools.count()
_running: dict[int, tuple[Operation, np.ndarray, np.ndarray]] = {}  # each with its addends, and its sums


def _buffer(count: int, like: np.ndarray) -> np.ndarray:
    dtype = transport.summable(like.dtype)
    return allocate(count * dtype.itemsize)[: count * dtype.itemsize].view(dtype)


def _stretches(buffer: np.ndarray, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Consecutive parts of `buffer`, in the shapes of `arrays`."""
    ends = itertools.accumulate(array.size for array in arrays)
    return [buffer[end - array.size : end].reshape(array.shape) for array, end in zip(arrays, ends)]


def _begin(ranks: Ranks, cuts: Cuts, owner: int, ticket: np.ndarray, *addends: np.ndarray) -> None:
    by_rank = list(zip(*(np.array_split(x, len(ranks), dim) for x, dim in zip(addends, cuts)))) if cuts else [addends]
    parts, counts = [*itertools.chain(*by_rank)], [sum(x.size for x in own) for own in by_rank]
    packed = _buffer(sum(counts), addends[0])
    for stretch, part in zip(_stretches(packed, parts), parts):
        stretch[...] = part
    shapes = checksum(repr([owner, *(x.shape for x in addends)]))
    facts = transport.agree("reduce-scatter" if cuts else "all-reduce", ranks, packed, packed.size, shapes)
    group, total = job().group(ranks), _buffer(counts[ranks.index(get_rank())], packed) if cuts else packed
    request = group.Ireduce_scatter(packed, total, counts) if cuts else group.Iallreduce(job().mpi.IN_PLACE, total)
    ticket[...] = number = next(_tickets)
    operation = transport.begin_collective(facts, ranks, request, packed.nbytes * (1 if cuts else 2))
    _running[number] = operation, packed, total


def _end(divisor: int, ticket: np.ndarray, *sums: np.ndarray) -> None:
    operation, _, total = _running[int(ticket)]
    job().wait(operation)
    del _running[int(ticket)]
    for out, stretch in zip(sums, _stretches(total, sums)):
        if divisor == 1:
            out[...] = stretch
        else:
            np.divide(stretch, divisor, out=out, casting="unsafe")


def _advance() -> None:
    for operation, _, _ in _running.values():
        operation.request.Get_status()


class BeginSum(Primitive):
    """The ranks check that their `owner` is the same, which tells apart the buckets of models of one shape."""

    is_effect = True

    def infer(self, *addends: Meta, ranks: Ranks, cuts: Cuts, owner: int) -> Meta:
        return meta_of((), dtypes.int64)

    def lower(self, backend: CpuBackend, ticket: Operand, *addends: Operand, **named: Any) -> list[Step]:
        return [HostCall(functools.partial(_begin, *named.values()), (ticket, *addends))]


class EndSum(Primitive):
    is_effect = True
    result_names = ("sums",)

    def infer(self, ticket: Meta, *, sums: tuple[Meta, ...], divisor: int) -> tuple[Meta, ...]:
        return sums

    def lower(self, backend: CpuBackend, *arrays: Operand, sums: tuple[Meta, ...], divisor: int) -> list[Step]:
        return [HostCall(functools.partial(_end, divisor), (arrays[-1], *arrays[:-1]))]


class AdvanceSums(Primitive):
    """MPI works on a collective only while it is being called."""

    is_effect = True

    def infer(self) -> Meta:
        return NOTHING

    def lower(self, backend: CpuBackend, out: Operand) -> list[Step]:
        return [HostCall(_advance, ())]


begin_sum, end_sum, advance_sums = BeginSum(), EndSum(), AdvanceSums()
