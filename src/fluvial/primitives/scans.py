"""Scans, and the product, whose derivatives are scans.

No rule divides, so zeros need no cases: the derivative of a running product is a linear recurrence, and so is that of
a linear recurrence.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.device import Backend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor, operand
from fluvial.ir import language as kl
from fluvial.ir.nest import Reducer
from fluvial.ir.steps import Operand, Step
from fluvial.kernels import derived_maths
from fluvial.kernels.scans import Scanner
from fluvial.primitives.arithmetic import larger, smaller
from fluvial.primitives.creation import full_like
from fluvial.primitives.joining import concatenate, labels_except
from fluvial.primitives.logic import choose
from fluvial.primitives.reductions import Reduction, bounds_of, with_dims_kept
from fluvial.primitives.transcendental import exp


class Scan(Primitive):
    """Runs along `dim`, from its end if `reverse`. The operands have one shape and dtype."""

    scanner: Scanner

    def infer(self, *operands: Meta, dim: int, reverse: bool) -> Meta:
        return operands[0].fresh(operands[0].shape)

    def lower(self, backend: Backend, out: Operand, *operands: Operand, dim: int, reverse: bool) -> list[Step]:
        return backend.scan(self.scanner, out, operands, dim + len(out.shape), reverse)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])


class CumulativeSum(Scan):
    operand_names = ("x",)
    linear_in = (("x",),)
    scanner = Scanner(lambda dtype: 0, operator.add, np.add.accumulate)

    def vjp_x(self, grad: Tensor, dim: int, reverse: bool) -> Tensor:
        return cumulative_sum(grad, attributes=(dim, not reverse))


class CumulativeProduct(Scan):
    operand_names = ("x",)
    scanner = Scanner(lambda dtype: 1, operator.mul, np.multiply.accumulate)

    def vjp_x(self, grad: Tensor, x: Tensor, out: Tensor, dim: int, reverse: bool) -> Tensor:
        return _previous(out, dim, reverse, first=1) * _carried_back(grad, x, dim, reverse)


def _recur(total: kl.Value, factor: kl.Value, term: kl.Value) -> kl.Value:
    return kl.select(factor == 0, term, factor * total + term)


def _solve_recurrence(factors: np.ndarray, terms: np.ndarray) -> Any:
    for index in range(1, len(terms)):
        terms[index] += np.where(factors[index] == 0, 0, factors[index] * terms[index - 1])
    return terms


class Recurrence(Scan):
    """`out[i] = factors[i] * out[i - 1] + terms[i]`, from 0. A factor of 0 starts afresh, even after infinity."""

    operand_names = ("factors", "terms")
    linear_in = (("terms",),)
    scanner = Scanner(lambda dtype: 0, _recur, _solve_recurrence)

    def vjp(
        self, grad: Tensor, factors: Tensor, out: Tensor, dim: int, reverse: bool, needs: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        carried = _carried_back(grad, factors, dim, reverse)
        return _previous(out, dim, reverse, first=0) * carried if needs[0] else None, carried


class RunningMax(Scan):
    operand_names = ("x",)
    scanner = Scanner(lambda dtype: bounds_of(dtype)[0], larger, np.maximum.accumulate)


class RunningMin(Scan):
    operand_names = ("x",)
    scanner = Scanner(lambda dtype: bounds_of(dtype)[1], smaller, np.minimum.accumulate)


def _accumulate_logarithms(x: np.ndarray) -> Any:
    if x.dtype.kind != "c":
        return np.logaddexp.accumulate(x)
    for index in range(1, len(x)):
        pair = x[index - 1], x[index]
        low, high = np.where(pair[0].real < pair[1].real, pair, pair[::-1])
        x[index] = np.where(low.real == -math.inf, high, high + np.log1p(np.exp(low - high)))
    return x


class LogCumulativeSumExp(Scan):
    operand_names = ("x",)
    scanner = Scanner(lambda dtype: -math.inf, derived_maths.logaddexp, _accumulate_logarithms)

    def vjp_x(self, grad: Tensor, x: Tensor, out: Tensor, dim: int, reverse: bool) -> Tensor:
        # Each factor is one total's share of the next, so none can overflow.
        factors = _share(_previous(out, dim, reverse, first=-math.inf), out)
        return _share(x, out) * _carried_back(grad, factors, dim, reverse)


def _share(part: Tensor, whole: Tensor) -> Tensor:
    """exp(part) / exp(whole). A part of nothing has no share, even of nothing."""
    return exp(choose(part == -math.inf, -math.inf, choose(part == math.inf, 0, part - whole)))


class Product(Reduction):
    """Along one dimension."""

    reducer = Reducer("product", lambda dtype: 1, operator.mul, np.multiply)

    def vjp_x(self, grad: Tensor, x: Tensor, dims: tuple[int, ...], call: Call) -> Tensor:
        (dim,) = dims
        before, after = (
            cumulative_product(_previous(x, dim, reverse, first=1), attributes=(dim, reverse))
            for reverse in (False, True)
        )
        return with_dims_kept(grad, call) * (before * after)


def _previous(x: Tensor, dim: int, reverse: bool, first: float) -> Tensor:
    """For each element, the one that a scan meets just before it."""
    length = x.shape[dim]
    if not length:
        return x
    edge = full_like(x.narrow(dim, 0, 1), operand(first), attributes=(x.dtype, None))
    rest = x.narrow(dim, int(reverse), length - 1)
    return concatenate(*((rest, edge) if reverse else (edge, rest)), attributes=(dim,))


def _carried_back(grad: Tensor, factors: Tensor, dim: int, reverse: bool) -> Tensor:
    """The whole gradient of each running total: its own, and what reaches it through the later ones."""
    return recurrence(_previous(factors, dim, not reverse, first=0), grad, attributes=(dim, not reverse))


cumulative_sum, cumulative_product, recurrence, product = CumulativeSum(), CumulativeProduct(), Recurrence(), Product()
running_max, running_min, log_cumulative_sum_exp = RunningMax(), RunningMin(), LogCumulativeSumExp()


def product_of_others(x: Tensor, groups: Tensor, dim: int) -> Tensor:
    """For each element, the product of the others in its run of equal `groups`, which are not negative."""
    sides = []
    for reverse in False, True:
        is_first = _previous(groups, dim, reverse, first=-1) != groups
        factors = choose(is_first, 0, _previous(x, dim, reverse, first=0))
        sides.append(recurrence(factors, is_first.to(x.dtype), attributes=(dim, reverse)))
    return sides[0] * sides[1]
