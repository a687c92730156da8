"""Loop nests: one kernel for those that reduce, and one for those that do not.

In a reduction, a team of threads works on each result. Teams lie along whichever of the kept and the reduced elements
are neighbours in memory. If results are too few to fill the GPU, several blocks share each, and every pass over the
elements is a launch of its own that leaves partial results for the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fluvial.ir import dtypes, grid
from fluvial.ir import language as kl
from fluvial.ir.grid import THREADS, WARP
from fluvial.ir.nest import Apply, Convert, Load, LoopNest, Position, Require, Store
from fluvial.ir.steps import Step
from fluvial.kernels.gpu.walk import offsets_at, offsets_at_each, walk_over
from fluvial.kernels.loops.body import Body, analyse
from fluvial.kernels.loops.space import Schedule, find_output_stores, simplify

_UNROLLED, _MOST_TERMS_UNROLLED = 4, 16
_ENOUGH_BLOCKS, _MOST_PARTS = 512, 256
_ELEMENTS_PER_THREAD = 8  # at least, before more threads share a result
_EVERY_STAGE = -1


def plan_loops(nest: LoopNest) -> list[Step]:
    body = analyse(nest.body, tuple(operand.dtype for operand in nest.operands))
    streams = [*(operand.strides for operand in nest.operands), *nest.positions]

    def walk(dims: Sequence[int]) -> list[Any]:
        return walk_over([nest.shape[dim] for dim in dims], [[strides[dim] for dim in dims] for strides in streams])

    if not body.reductions and not any(nest.reduced):
        count, each = math.prod(nest.shape), _UNROLLED if len(body.terms) <= _MOST_TERMS_UNROLLED else 1
        args: Any = [*nest.operands], count, walk(range(len(nest.shape)))
        return [_pointwise.launch(*args, threads=-(-count // each), error=nest.error, body=body, each=each)]

    kept, reduced = ([dim for dim, flag in enumerate(nest.reduced) if flag == wanted] for wanted in (False, True))
    results, length = (math.prod(nest.shape[dim] for dim in dims) for dims in (kept, reduced))
    space = simplify(nest, body)
    team, spacing, parts = _teams(results, length, space.schedule is Schedule.ROWS)
    outputs, blocks = find_output_stores(space, body), -(-results // (THREADS // team))
    partials = grid.temporary(dtypes.int64, (len(body.reductions) * results * parts * (parts > 1),))
    args = [*nest.operands], partials, [results, length, team, spacing, parts], walk(kept), walk(reduced)
    sweeps = len(body.sweeps(outputs))
    stages = {_EVERY_STAGE: 1} if parts == 1 else dict.fromkeys(range(sweeps), parts) | {sweeps: int(bool(outputs))}
    return [
        _reduce.launch(*args, stage, threads=blocks * copies * THREADS, error=nest.error, body=body, outputs=outputs)
        for stage, copies in stages.items()
    ]


def _power_of_two(count: int, most: int) -> int:
    return min(1 << max(count - 1, 0).bit_length(), most)


def _teams(results: int, length: int, along_rows: bool) -> tuple[int, int, int]:
    """The threads of a block that share a result, the distance between their numbers, and the blocks that share it."""
    if along_rows:
        team = max(_power_of_two(length // _ELEMENTS_PER_THREAD, THREADS), _power_of_two(length, WARP))
    else:
        team = _power_of_two(length // _ELEMENTS_PER_THREAD, THREADS // _power_of_two(results, WARP))
    blocks = max(-(-results // (THREADS // team)), 1)
    parts = min(_ENOUGH_BLOCKS // blocks, length // (team * 4 * _ELEMENTS_PER_THREAD), _MOST_PARTS)
    return team, 1 if along_rows else THREADS // team, max(parts, 1)


def _evaluate(
    body: Body,
    roots: Sequence[int],
    known: dict[int, kl.Value],
    operands: list[kl.Pointer],
    offsets: list[kl.Value],
    is_real: kl.Value | None = None,
) -> dict[int, kl.Value]:
    """The terms that `roots` need at one element. A store or a reduction among them gets its source's value."""
    values = dict(known)
    for number in body.needed(roots, known):
        match term := body.terms[number]:
            case Load(operand):
                value = operands[operand][offsets[operand]]
            case Position():
                value = offsets[body.streams[number]]
            case Convert(source, dtype):
                value = values[source].to(dtype)
            case Apply(formula, args, dtype):
                assert formula.native
                value = formula.native(*(values[arg].to(dtypes.widened(values[arg].dtype)) for arg in args)).to(dtype)
            case Require(source, condition):
                grid.check(values[condition] if is_real is None else values[condition] | ~is_real, values[source])
                value = values[source]
            case _:
                value = values[term.source]
        values[number] = value
    return values


def _store(
    body: Body, roots: Sequence[int], values: dict[int, kl.Value], operands: list[kl.Pointer], offsets: list[kl.Value]
) -> None:
    for number in roots:
        if isinstance(term := body.terms[number], Store):
            operands[term.operand][offsets[term.operand]] = values[number].to(body.dtypes[number])


@grid.kernel
def _pointwise(operands: list[kl.Pointer], count: kl.Value, walk: list[Any], *, body: Body, each: int) -> None:
    """All of a thread's loads come before its stores, so that they are in flight together."""
    roots, elements = [*body.stores, *body.unused_checks], []
    indices = [(kl.task() * each + copy) * THREADS + grid.thread() for copy in range(each)]
    for index, offsets in zip(indices, offsets_at_each(walk, [kl.minimum(index, count - 1) for index in indices])):
        elements.append((index < count, _evaluate(body, roots, {}, operands, offsets, index < count), offsets))
    for is_real, values, offsets in elements:
        with kl.when(is_real):
            _store(body, roots, values, operands, offsets)


def across_team(value: kl.Value, combine: Callable[..., kl.Value], team: kl.Value, spacing: kl.Value) -> kl.Value:
    """Each thread gets the combination of its team's values, by shuffles within warps and shared memory between."""
    total, distance, exchange = kl.Variable(value), kl.Variable(spacing), grid.shared(value.dtype, THREADS)
    with kl.repeat(lambda: distance.value < team * spacing):
        partner = grid.thread() ^ distance.value
        with kl.when(distance.value < WARP):
            total.value = combine(total.value, grid.from_lane(total.value, partner))
        with kl.otherwise():
            exchange[grid.thread()] = total.value
            grid.barrier()
            total.value = combine(total.value, exchange[partner])
            grid.barrier()
        distance.value *= 2
    return total.value


@grid.kernel
def _reduce(
    operands: list[kl.Pointer],
    partials: kl.Pointer,
    sizes: list[kl.Value],
    kept: list[Any],
    reduced: list[Any],
    stage: kl.Value,
    *,
    body: Body,
    outputs: tuple[int, ...],
) -> None:
    results, length, team, spacing, parts = sizes
    teams = THREADS // team
    blocks = (results + teams - 1) // teams
    part, member = kl.task() // blocks, grid.thread() // spacing % team
    result = kl.task() % blocks * teams + kl.select(spacing == 1, grid.thread() // team, grid.thread() % spacing)
    is_real = result < results  # the other threads still come to every barrier
    starts, known, sweeps = offsets_at(kept, result), dict[int, kl.Value](), body.sweeps(outputs)

    def slot(number: int, part: kl.Value) -> kl.Pointer:
        return (partials + ((body.reductions.index(number) * results + result) * parts + part)).cast(
            body.dtypes[number]
        )

    for turn, roots in enumerate(sweeps):
        reducers: dict[int, Any] = {n: body.terms[n].reducer for n in roots if n in body.reductions}  # type: ignore[union-attr]
        totals = {
            n: kl.Variable(kl.constant(how.identity(body.dtypes[n]), body.dtypes[n])) for n, how in reducers.items()
        }
        with kl.when(is_real & ((stage == turn) | (stage == _EVERY_STAGE))):
            for index in kl.loop(part * team + member, length, parts * team):
                offsets = [start + offset for start, offset in zip(starts, offsets_at(reduced, index))]
                values = _evaluate(body, roots, known, operands, offsets)
                _store(body, roots, values, operands, offsets)
                for number, total in totals.items():
                    total.value = reducers[number].native(total.value, values[number])
        for number, total in totals.items():
            with kl.when(is_real & (stage > turn)):
                for other in kl.loop(member, parts, team):
                    total.value = reducers[number].native(total.value, slot(number, other).load())
            known[number] = across_team(total.value, reducers[number].native, team, spacing)
            with kl.when(is_real & (stage == turn) & (member == 0)):
                slot(number, part).store(known[number])
    with kl.when(is_real & (member == 0) & ((stage == len(sweeps)) | (stage == _EVERY_STAGE))):
        _store(body, outputs, _evaluate(body, outputs, known, operands, starts), operands, starts)
