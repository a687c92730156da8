"""Sums of bags of rows, which never hold the rows that they look up."""

from __future__ import annotations

from fluvial.core.device import Backend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.indexing import picked
from fluvial.primitives.logic import choose
from fluvial.primitives.reductions import sum_over


class AddRows(Primitive):
    """`out[bags[i]] += factors[i] * table[rows[i]]`, into `count` rows of zeros of the dtype of `factors`.

    An entry whose row or bag does not exist adds nothing.
    """

    linear_in = ("table",), ("factors",)

    def infer(self, table: Meta, rows: Meta, bags: Meta, factors: Meta, *, count: int) -> Meta:
        return factors.fresh((*table.shape[:-2], count, table.shape[-1]))

    def lower(self, backend: Backend, out: Operand, *operands: Operand, count: int) -> list[Step]:
        return backend.add_rows(out, *operands)

    def labels(self, call: Call) -> Labels:
        batch = range(call.result.ndim - 2)
        matrix, entries = [*batch, None, "column"], [*batch, "entry"]
        return Labels([matrix, entries, entries, entries], [matrix], summed=("entry",))

    def vjp_table(self, grad: Tensor, rows: Tensor, bags: Tensor, factors: Tensor, call: Call) -> Tensor:
        table = call.operands[0]
        return add_rows(grad, bags, rows, factors, attributes=(table.shape[-2],)).to(table.dtype)

    def vjp_factors(self, grad: Tensor, table: Tensor, rows: Tensor, bags: Tensor) -> Tensor:
        if not grad.shape[-2] or not table.shape[-2]:
            return (rows * 0).to(grad.dtype)
        exists = (rows >= 0) & (rows < table.shape[-2]) & (bags >= 0) & (bags < grad.shape[-2])

        def looked_up(matrix: Tensor, index: Tensor) -> Tensor:
            return picked(matrix, choose(exists, index, 0).unsqueeze(-1).expand(*index.shape, matrix.shape[-1]), -2)

        return choose(exists, sum_over(looked_up(grad, bags) * looked_up(table, rows), (-1,)), 0)


add_rows = AddRows()
