"""Recurrences over a trellis of [time, state], in which a path stays in its state or moves on by one or two.

All operands are contiguous, and each task takes one trellis.
"""

from __future__ import annotations

import math
import operator
from functools import reduce

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step
from fluvial.ir.target import Target
from fluvial.kernels import maths


def _tasks(out: Operand) -> int:
    return math.prod(out.shape[:-2]) if out.numel else 0


def plan_path_sums(target: Target, out: Operand, scores: Operand, leaps: Operand) -> list[Step]:
    return [_path_sums.launch(out, scores, leaps, *out.shape[-2:], tasks=_tasks(out), lanes=target.lanes(out.dtype))]


def plan_path_flow(
    target: Target, out: Operand, terms: Operand, stay: Operand, step: Operand, leap: Operand, reverse: bool
) -> list[Step]:
    lanes, sizes = target.lanes(out.dtype), out.shape[-2:]
    return [_path_flow.launch(out, terms, [stay, step, leap], *sizes, tasks=_tasks(out), lanes=lanes, reverse=reverse)]


def _exists(first: kl.Value, states: kl.Value, lanes: int) -> kl.Value:
    """Which of the states from `first` on are in the trellis."""
    state = first.to(dtypes.int32) + kl.constant(range(lanes), dtypes.int32)
    return (state >= 0) & (state < states.to(dtypes.int32))


@kl.kernel
def _path_sums(
    out: kl.Pointer, scores: kl.Pointer, leaps: kl.Pointer, times: kl.Value, states: kl.Value, *, lanes: int
) -> None:
    start = kl.task() * times * states
    for state in kl.loop(states):
        out[start + state] = kl.select(state < 2, scores[start + state], -math.inf)
    for time in kl.loop(1, times):
        for state in kl.loop(0, states, lanes):
            place, is_real = start + time * states + state, _exists(state, states, lanes)
            ways = []
            for move in range(3):
                is_open = is_real & _exists(state - move, states, lanes)
                ways.append(kl.select(is_open, (out + (place - states - move)).load(lanes, is_open), -math.inf))
            ways[2] += (leaps + (kl.task() * states + state)).load(lanes, is_real)
            peak = reduce(kl.maximum, ways)
            shift = kl.select(abs(peak) == math.inf, 0, peak)
            total = reduce(operator.add, (maths.exp(way - shift) for way in ways))
            (out + place).store(maths.log(total) + shift + (scores + place).load(lanes, is_real), is_real)


@kl.kernel
def _path_flow(
    out: kl.Pointer,
    terms: kl.Pointer,
    shares: list[kl.Pointer],
    times: kl.Value,
    states: kl.Value,
    *,
    lanes: int,
    reverse: bool,
) -> None:
    sign = 1 if reverse else -1
    for turn in kl.loop(times):
        row = (kl.task() * times + (times - 1 - turn if reverse else turn)) * states
        for state in kl.loop(0, states, lanes):
            place, is_real = row + state, _exists(state, states, lanes)
            total = (terms + place).load(lanes, is_real)
            for move, share in enumerate(shares):
                source = place + sign * (states + move)
                is_open = is_real & _exists(state + sign * move, states, lanes) & (turn > 0)
                factor = (share + (source if reverse else place)).load(lanes, is_open)
                total = kl.fma(factor, (out + source).load(lanes, is_open), total)
            # Shares multiply up to denormal numbers, which would slow the processor to no purpose.
            tiny = 2.0 ** (-100 if out.dtype is dtypes.float32 else -900)
            (out + place).store(kl.select(abs(total) < tiny, 0, total), is_real)
