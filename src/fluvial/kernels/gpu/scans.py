"""Scans. A block takes each long row by warp shuffles; otherwise a thread takes each line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.ir import dtypes, grid
from fluvial.ir import language as kl
from fluvial.ir.grid import THREADS, WARP
from fluvial.ir.steps import Operand, Step
from fluvial.kernels.gpu.walk import pointers_at, walk_along
from fluvial.kernels.scans import Scanner

_ENOUGH_LINES = 1 << 14


def plan_scan(scanner: Scanner, out: Operand, sources: Sequence[Operand], dim: int, reverse: bool) -> list[Step]:
    length, operands = out.shape[dim], [out, *sources]
    lines, others = out.numel // max(length, 1), [own for own in range(len(out.shape)) if own != dim]
    firsts = [x.view(x.shape, x.strides, max(length - 1, 0) * x.strides[dim] * reverse) for x in operands]
    steps = [-x.strides[dim] if reverse else x.strides[dim] for x in operands]
    args: list[Any] = [firsts, steps, lines, length, walk_along(others, *operands)]
    # With one source, a step is an associative way to combine two totals.
    if len(sources) == 1 and length > WARP and (out.strides[dim] == 1 or lines < _ENOUGH_LINES):
        return [_by_blocks.launch(*args, threads=lines * THREADS, scanner=scanner)]
    return [_by_threads.launch(*args, threads=lines, scanner=scanner)]


def _initial(scanner: Scanner, out: kl.Pointer) -> kl.Value:
    dtype = dtypes.float64 if out.dtype.is_floating_point else out.dtype
    return kl.constant(scanner.initial(dtype), dtype)


@grid.kernel
def _by_threads(
    operands: list[kl.Pointer],
    steps: list[kl.Value],
    lines: kl.Value,
    length: kl.Value,
    walk: list[Any],
    *,
    scanner: Scanner,
) -> None:
    with kl.when(grid.global_thread() < lines):
        starts, total = pointers_at(walk, grid.global_thread(), operands), kl.Variable(_initial(scanner, operands[0]))
        for index in kl.loop(length):
            out, *sources = (start + index * step for start, step in zip(starts, steps))
            total.value = scanner.step(total.value, *(source.load().to(total.value.dtype) for source in sources))
            out.store(total.value.to(out.dtype))


@grid.kernel
def _by_blocks(
    operands: list[kl.Pointer],
    steps: list[kl.Value],
    lines: kl.Value,
    length: kl.Value,
    walk: list[Any],
    *,
    scanner: Scanner,
) -> None:
    (out, source), initial = pointers_at(walk, kl.task(), operands), _initial(scanner, operands[0])
    carry, of_warps = kl.Variable(initial), grid.shared(initial.dtype, THREADS // WARP)
    lane, warp = grid.thread() % WARP, grid.thread() // WARP
    for first in kl.loop(0, length, THREADS):
        index = first + grid.thread()
        total = kl.select(index < length, source[kl.minimum(index, length - 1) * steps[1]].to(initial.dtype), initial)
        for distance in (1 << level for level in range(WARP.bit_length() - 1)):
            total = kl.select(lane >= distance, scanner.step(grid.from_lane(total, lane - distance), total), total)
        with kl.when(lane == WARP - 1):
            of_warps[warp] = total
        grid.barrier()
        for other in kl.loop(THREADS // WARP):
            with kl.when((other == warp) & (index < length)):
                out[index * steps[0]] = scanner.step(carry.value, total).to(out.dtype)
            carry.value = scanner.step(carry.value, of_warps[other])
        grid.barrier()
