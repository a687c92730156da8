"""What lies between attention's matrix products, as loop nests over the rows of its scores."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.nest import Apply, Convert, Formula, Load, LoopNest, Position, Reduce, Reducer, Store, Term
from fluvial.ir.steps import Operand
from fluvial.kernels import maths, philox
from fluvial.kernels.attention.dropout import kept_factor, threshold

_SUM = Reducer("sum", lambda dtype: 0, operator.add, np.add)
_MAX = Reducer("max", lambda dtype: -math.inf, kl.maximum, np.maximum)


@cache
def _formula(native: Callable[..., kl.Value]) -> Formula:
    return Formula(native.__name__, native, operator.index)


class _Rows:
    """Builds a nest that reduces the last dimension of `like`, in its dtype."""

    def __init__(self, like: Operand) -> None:
        self.shape, self.dtype = like.shape, like.dtype
        self.terms: list[Term] = []
        self.operands: list[Operand] = []
        self.positions: list[tuple[int, ...]] = []

    def add(self, term: Term) -> int:
        self.terms.append(term)
        return len(self.terms) - 1

    def _array(self, x: Operand) -> int:
        """One with a dimension less has a value for each row."""
        x = x if len(x.shape) == len(self.shape) else x.view((*x.shape, 1), (*x.strides, 0))
        self.operands.append(x.expand(self.shape))
        return len(self.operands) - 1

    def load(self, x: Operand) -> int:
        loaded = self.add(Load(self._array(x)))
        return self.add(Convert(loaded, self.dtype)) if x.dtype.is_floating_point else loaded

    def store(self, x: Operand, source: int) -> None:
        self.add(Store(self._array(x), source))

    def position(self, *weights: int) -> int:
        """`weights` are those of the last dimensions."""
        self.positions.append((0,) * (len(self.shape) - len(weights)) + weights)
        return self.add(Position(len(self.positions) - 1))

    def apply(self, native: Callable[..., kl.Value], *args: int) -> int:
        return self.add(Apply(_formula(native), args, self.dtype))

    def nest(self) -> LoopNest:
        reduced = (False,) * (len(self.shape) - 1) + (True,)
        return LoopNest(tuple(self.terms), self.shape, reduced, tuple(self.operands), tuple(self.positions))


def _unless_later(score: kl.Value, lead: kl.Value) -> kl.Value:
    return kl.select(lead < 0, -math.inf, score)


def _exp_above(score: kl.Value, shift: kl.Value) -> kl.Value:
    """With every key masked, this gives zeros, not NaN."""
    return maths.exp(score - kl.select(shift == -math.inf, 0, shift))


def _share(weight: kl.Value, total: kl.Value) -> kl.Value:
    return weight / kl.select(total < 1, 1, total)


def _logsumexp(peak: kl.Value, total: kl.Value) -> kl.Value:
    return peak + maths.log(total)


def _score_grad(weight: kl.Value, of_weight: kl.Value, baseline: kl.Value) -> kl.Value:
    return weight * (of_weight - baseline)


@cache
def _dropping(rate: float) -> Callable[..., kl.Value]:
    def dropped(x: kl.Value, seed: kl.Value, stream: kl.Value, origin: kl.Value, within: kl.Value) -> kl.Value:
        is_kept = (philox.random_word(seed, stream, origin + within) >> 8).to(dtypes.int32) >= threshold(rate)
        return x * kl.select(is_kept, kl.constant(kept_factor(rate), x.dtype), 0)

    return dropped


def _masked(rows: _Rows, scores: Operand, mask: Operand | None, causal: bool) -> int:
    score = rows.load(scores)
    score = score if mask is None else rows.apply(operator.add, score, rows.load(mask))
    return rows.apply(_unless_later, score, rows.position(1, -1)) if causal else score


def _dropped(rows: _Rows, source: int, draws: Operand | None, rate: float) -> int:
    if draws is None:
        return source
    keys = [draws.view((*draws.shape[:-1], 1), draws.strides, column * draws.strides[-1]) for column in range(3)]
    return rows.apply(_dropping(rate), source, *map(rows.load, keys), rows.position(rows.shape[-1], 1))


def weights_nest(
    weights: Operand, logsumexp: Operand, scores: Operand, mask: Operand | None, causal: bool, *dropout: Any
) -> LoopNest:
    rows = _Rows(scores)
    score = _masked(rows, scores, mask, causal)
    peak = rows.add(Reduce(_MAX, score))
    total = rows.add(Reduce(_SUM, weight := rows.apply(_exp_above, score, peak)))
    rows.store(weights, _dropped(rows, rows.apply(_share, weight, total), *dropout))
    rows.store(logsumexp, rows.apply(_logsumexp, peak, total))
    return rows.nest()


def baseline_nest(baseline: Operand, grad: Operand, out: Operand) -> LoopNest:
    rows = _Rows(grad._replace(dtype=baseline.dtype))
    rows.store(baseline, rows.add(Reduce(_SUM, rows.apply(operator.mul, rows.load(grad), rows.load(out)))))
    return rows.nest()


def gradients_nest(
    weights: Operand,
    of_scores: Operand,
    scores: Operand,
    of_weights: Operand,
    logsumexp: Operand,
    baseline: Operand,
    mask: Operand | None,
    causal: bool,
    *dropout: Any,
) -> LoopNest:
    rows = _Rows(scores)
    weight = rows.apply(_exp_above, _masked(rows, scores, mask, causal), rows.load(logsumexp))
    # Under a huge mask, the log-sum-exp has lost the count.
    weight = rows.apply(_share, weight, rows.add(Reduce(_SUM, weight)))
    rows.store(weights, _dropped(rows, weight, *dropout))
    of_weight = _dropped(rows, rows.load(of_weights), *dropout)
    rows.store(of_scores, rows.apply(_score_grad, weight, of_weight, rows.load(baseline)))
    return rows.nest()
