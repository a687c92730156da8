"""Sorting and searching. Both give only indices; values, and their derivatives, come from gathering by those."""

from __future__ import annotations

from fluvial.backends.cpu import CpuBackend
from fluvial.backends.llvm.processor import host
from fluvial.backends.numpy import sorting as numpy_sorting
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, Step
from fluvial.kernels import sorting
from fluvial.primitives.joining import labels_except

_LONGEST_INSERTION_SORT = 8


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
        self, backend: CpuBackend, out: Operand, x: Operand, *, dim: int, descending: bool, start: int, count: int
    ) -> list[Step]:
        order = sorted(range(-len(x.shape), 0), key=lambda own: own == dim)
        out, x, length = out.permute(order), x.permute(order), x.shape[dim]
        if not backend.generates_code:
            return numpy_sorting.ranking(out, x, descending, start)
        target, most_inserted = host().target, max(_LONGEST_INSERTION_SORT, min(sorting.MOST_LEADERS, length // 256))
        can_insert = not start and count <= most_inserted
        counts = sorting.counting_pays(target, x) and (not can_insert or 4 < length <= 8 * count)
        inserts = can_insert and not counts
        # Both kernels are in every plan, so that a new shape needs no new code.
        steps = sorting.plan_counting(target, out, x, descending, start, runs=counts)
        steps += sorting.plan_leaders(target, out, x, descending, runs=inserts)
        return steps if counts or inserts else steps + numpy_sorting.ranking(out, x, descending, start)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])


class Search(Primitive):
    """For each of a row of `values`, how many of that row of `sequence` are less, or with `right` not greater.

    The operands have one dtype, in which arithmetic runs, and the same leading dimensions.
    """

    def infer(self, sequence: Meta, values: Meta, *, right: bool) -> Meta:
        check_ordered(sequence)
        return values.fresh(values.shape, dtypes.int64)

    def lower(
        self, backend: CpuBackend, out: Operand, sequence: Operand, values: Operand, *, right: bool
    ) -> list[Step]:
        if backend.generates_code:
            return sorting.plan_search(host().target, out, sequence, values, right)
        return numpy_sorting.search(out, sequence, values, right)

    def labels(self, call: Call) -> Labels:
        every = range(call.result.ndim)
        return Labels([[*every[:-1], None], every], [every])


ranking, search = Ranking(), Search()


def sorting_order(x: Tensor, dim: int, descending: bool = False) -> Tensor:
    return ranking(x, attributes=(dim, descending, 0, x.shape[dim]))
