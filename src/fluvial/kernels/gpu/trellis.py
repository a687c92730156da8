"""Recurrences over contiguous trellises of [time, state]. A block takes each, one time after another."""

from __future__ import annotations

import math
import operator
from functools import reduce

from fluvial.ir import grid
from fluvial.ir import language as kl
from fluvial.ir.grid import THREADS
from fluvial.ir.steps import Operand, Step
from fluvial.kernels import maths


def _threads(out: Operand) -> int:
    return math.prod(out.shape[:-2]) * THREADS if out.numel else 0


def plan_path_sums(out: Operand, scores: Operand, leaps: Operand) -> list[Step]:
    return [_path_sums.launch(out, scores, leaps, *out.shape[-2:], threads=_threads(out))]


def plan_path_flow(
    out: Operand, terms: Operand, stay: Operand, step: Operand, leap: Operand, reverse: bool
) -> list[Step]:
    return [_path_flow.launch(out, terms, [stay, step, leap], *out.shape[-2:], threads=_threads(out), reverse=reverse)]


@grid.kernel
def _path_sums(out: kl.Pointer, scores: kl.Pointer, leaps: kl.Pointer, times: kl.Value, states: kl.Value) -> None:
    start = kl.task() * times * states
    for state in kl.loop(grid.thread(), states, THREADS):
        out[start + state] = kl.select(state < 2, scores[start + state], -math.inf)
    for time in kl.loop(1, times):
        grid.barrier()
        for state in kl.loop(grid.thread(), states, THREADS):
            row = start + time * states
            ways = [
                kl.select(state >= move, out[row - states + kl.maximum(state - move, 0)], -math.inf)
                for move in range(3)
            ]
            ways[2] += leaps[kl.task() * states + state]
            peak = reduce(kl.maximum, ways)
            shift = kl.select(abs(peak) == math.inf, 0, peak)
            total = reduce(operator.add, (maths.exp(way - shift) for way in ways))
            out[row + state] = maths.log(total) + shift + scores[row + state]


@grid.kernel
def _path_flow(
    out: kl.Pointer, terms: kl.Pointer, shares: list[kl.Pointer], times: kl.Value, states: kl.Value, *, reverse: bool
) -> None:
    sign = 1 if reverse else -1
    for turn in kl.loop(times):
        grid.barrier()
        for state in kl.loop(grid.thread(), states, THREADS):
            place = (kl.task() * times + (times - 1 - turn if reverse else turn)) * states + state
            total = kl.Variable(terms[place])
            for move, share in enumerate(shares):
                source, other = place + sign * (states + move), state + sign * move
                with kl.when((turn > 0) & (other >= 0) & (other < states)):
                    total.value = kl.fma(share[source if reverse else place], out[source], total.value)
            out[place] = total.value
