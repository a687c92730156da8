"""Sums over all paths through a trellis of [time, state], as in the CTC loss.

At each time a path stays in its state, steps to the next, or leaps over one. The derivative of the sums is a linear
recurrence over the same trellis, and so is that recurrence's own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial.core.device import Backend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor, operand
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.creation import full_like
from fluvial.primitives.joining import concatenate, labels_except
from fluvial.primitives.logic import choose
from fluvial.primitives.transcendental import exp


def _origins(x: Tensor, fill: float) -> list[Tensor]:
    """For each move, the element of `x` from which it reaches each place."""
    times, states = x.shape[-2:]
    for dim in -2, -1, -1:
        edge = full_like(x.narrow(dim, 0, 1), operand(fill), attributes=(x.dtype, None))
        x = concatenate(edge, x, attributes=(dim,))
    return [x.narrow(-2, 0, times).narrow(-1, 2 - move, states) for move in range(3)]


class _OverTrellis(Primitive):
    def labels(self, call: Call) -> Labels:
        return labels_except(call, -2, -1)


class PathSums(_OverTrellis):
    """The log-sum-exp, over the paths from one of the first two states to each place, of the `scores` on the way.

    `leaps` is one row, with 0 for the states that a leap may reach, and -inf for the others.
    """

    def infer(self, scores: Meta, leaps: Meta) -> Meta:
        return scores.fresh(scores.shape)

    def lower(self, backend: Backend, out: Operand, scores: Operand, leaps: Operand) -> list[Step]:
        return backend.path_sums(out, scores, leaps)

    def vjp_scores(self, grad: Tensor, leaps: Tensor, out: Tensor) -> Tensor:
        # The shares are made to add up to 1, so that the rounding of large sums cannot build up over time.
        stay, step, leap = _origins(out, -math.inf)
        ways = stay, step, leap + leaps
        peak = choose(stay > step, stay, step)
        peak = choose(peak > ways[2], peak, ways[2]).detach()
        weights = [exp(way - choose(peak == -math.inf, 0, peak)) for way in ways]
        total = choose(peak == -math.inf, 1, weights[0] + weights[1] + weights[2])
        return path_flow(grad, *(weight / total for weight in weights), attributes=(True,))


class PathFlow(_OverTrellis):
    """`terms`, carried along every move in the share that the move has at its end: forwards, or in `reverse`."""

    linear_in = (("terms",),)

    def infer(self, terms: Meta, stay: Meta, step: Meta, leap: Meta, *, reverse: bool) -> Meta:
        return terms.fresh(terms.shape)

    def lower(self, backend: Backend, out: Operand, *operands: Operand, reverse: bool) -> list[Step]:
        return backend.path_flow(out, *operands, reverse)

    def vjp(
        self, grad: Tensor, stay: Tensor, step: Tensor, leap: Tensor, out: Tensor, reverse: bool
    ) -> Sequence[Tensor]:
        carried = path_flow(grad, stay, step, leap, attributes=(not reverse,))
        forwards, backwards = (carried, out) if reverse else (out, carried)
        return carried, *(origin * backwards for origin in _origins(forwards, 0))


path_sums, path_flow = PathSums(), PathFlow()
