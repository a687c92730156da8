"""Scans, and the product, whose derivatives are scans.

No rule divides, so zeros need no cases: the derivative of a running product is a linear recurrence, and so is that of
a linear recurrence.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.backends.cpu import CpuBackend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor, operand
from fluvial.ir.nest import Reducer
from fluvial.ir.steps import Operand, Step
from fluvial.kernels.scans import Scanner
from fluvial.primitives.creation import full_like
from fluvial.primitives.joining import concatenate, labels_except
from fluvial.primitives.reductions import Reduction, with_dims_kept


class Scan(Primitive):
    """Runs along `dim`, from its end if `reverse`. The operands have one shape and dtype."""

    scanner: Scanner

    def infer(self, *operands: Meta, dim: int, reverse: bool) -> Meta:
        return operands[0].fresh(operands[0].shape)

    def lower(self, backend: CpuBackend, out: Operand, *operands: Operand, dim: int, reverse: bool) -> list[Step]:
        return backend.scan(self.scanner, out, operands, dim + len(out.shape), reverse)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])


class CumulativeSum(Scan):
    operand_names = ("x",)
    linear_in = (("x",),)
    scanner = Scanner(0, operator.add, np.add.accumulate)

    def vjp_x(self, grad: Tensor, dim: int, reverse: bool) -> Tensor:
        return cumulative_sum(grad, attributes=(dim, not reverse))


class CumulativeProduct(Scan):
    operand_names = ("x",)
    scanner = Scanner(1, operator.mul, np.multiply.accumulate)

    def vjp_x(self, grad: Tensor, x: Tensor, out: Tensor, dim: int, reverse: bool) -> Tensor:
        return _previous(out, dim, reverse, first=1) * _carried_back(grad, x, dim, reverse)


def _solve_recurrence(factors: np.ndarray, terms: np.ndarray) -> Any:
    for index in range(1, len(terms)):
        terms[index] += factors[index] * terms[index - 1]
    return terms


class Recurrence(Scan):
    """`out[i] = factors[i] * out[i - 1] + terms[i]`, from 0."""

    operand_names = ("factors", "terms")
    linear_in = (("terms",),)
    scanner = Scanner(0, lambda total, factor, term: factor * total + term, _solve_recurrence)

    def vjp(
        self, grad: Tensor, factors: Tensor, out: Tensor, dim: int, reverse: bool, needs: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        carried = _carried_back(grad, factors, dim, reverse)
        return _previous(out, dim, reverse, first=0) * carried if needs[0] else None, carried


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


def _previous(x: Tensor, dim: int, reverse: bool, first: int) -> Tensor:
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
