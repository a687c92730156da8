"""Sorting and searching. Both give only indices; values, and their derivatives, come from gathering by those."""

from __future__ import annotations

from fluvial.core.device import Backend
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.joining import labels_except


def check_ordered(x: Meta) -> None:
    if x.dtype.is_complex:
        raise error(RuntimeError, f"{x.dtype} has no order. Take `abs` first.")


class Ranking(Primitive):
    """The indices that a stable sort along `dim` puts in the `count` places from `start` on. NaN is the largest."""

    def infer(self, x: Meta, *, dim: int, descending: bool, start: int, count: int) -> Meta:
        check_ordered(x)
        shape = [count if own == dim else size for own, size in enumerate(x.shape, -x.ndim)]
        return x.fresh(shape, dtypes.int64)

    def lower(
        self, backend: Backend, out: Operand, x: Operand, *, dim: int, descending: bool, start: int, count: int
    ) -> list[Step]:
        order = sorted(range(-len(x.shape), 0), key=lambda own: own == dim)
        return backend.ranking(out.permute(order), x.permute(order), descending, start)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])


class Search(Primitive):
    """For each of a row of `values`, how many of that row of `sequence` are less, or with `right` not greater.

    The operands have one dtype, in which arithmetic runs, and the same leading dimensions.
    """

    def infer(self, sequence: Meta, values: Meta, *, right: bool) -> Meta:
        check_ordered(sequence)
        return values.fresh(values.shape, dtypes.int64)

    def lower(self, backend: Backend, out: Operand, sequence: Operand, values: Operand, *, right: bool) -> list[Step]:
        return backend.search(out, sequence, values, right)

    def labels(self, call: Call) -> Labels:
        every = range(call.result.ndim)
        return Labels([[*every[:-1], None], every], [every])


ranking, search = Ranking(), Search()


def sorting_order(x: Tensor, dim: int, descending: bool = False) -> Tensor:
    return ranking(x, attributes=(dim, descending, 0, x.shape[dim]))
