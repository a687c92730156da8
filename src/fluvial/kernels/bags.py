"""Weighted rows of a table, added up in bags."""

from __future__ import annotations

import math

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step
from fluvial.ir.target import Target
from fluvial.kernels.batch import batch_item, batch_table, merged_batch

_ELEMENTS_PER_TASK = 1 << 15
_MOST_OWNERS = 8
_LOOKAHEAD = 16  # entries


def plan_add_rows(
    target: Target, out: Operand, table: Operand, rows: Operand, bags: Operand, factors: Operand
) -> list[Step]:
    """`out[bags[i]] += factors[i] * table[rows[i]]`, from zeros. The rows of `out` and `table` are contiguous."""
    *batch, count, width = out.shape
    operands, length = [out, table, rows, bags, factors], rows.shape[-1]
    # Each task owns a range of bags, and scans all the entries for them, which only long rows repay.
    owners = max(min((length + count) * width // _ELEMENTS_PER_TASK, width // 8, _MOST_OWNERS), 1)
    launch = _add_rows.launch(
        [*operands],
        [operand.strides[len(batch)] for operand in operands],
        batch_table(merged_batch(operands, len(batch))),
        [count, table.shape[-2], width, length],
        owners,
        tasks=math.prod(batch) * owners if out.numel else 0,
        lanes=target.lanes(out.dtype),
    )
    return [launch]


@kl.kernel
def _add_rows(
    operands: list[kl.Pointer],
    strides: list[kl.Value],
    batch: kl.Pointer,
    sizes: list[kl.Value],
    owners: kl.Value,
    *,
    lanes: int,
) -> None:
    count, height, width, length = sizes
    out, table, *entries = batch_item(batch, kl.task() // owners, operands)
    first, last = (count * (kl.task() % owners + end) // owners for end in (0, 1))
    whole = width & -lanes

    def add(total: kl.Pointer, source: kl.Pointer, factor: kl.Value, mask: kl.Value | None) -> None:
        total.store(kl.fma(source.load(lanes, mask).to(out.dtype), factor, total.load(lanes, mask)), mask)

    for element in kl.loop(first * width, last * width):
        out[element] = 0
    for entry in kl.loop(length):
        row, bag, factor = (listed[entry * stride] for listed, stride in zip(entries, strides[2:]))
        with kl.when((bag >= first) & (bag < last) & (row.bitcast(dtypes.uint64) < height.bitcast(dtypes.uint64))):
            total, source = out + bag * width, table + row * strides[1]
            upcoming = table + entries[0][kl.minimum(entry + _LOOKAHEAD, length - 1) * strides[2]] * strides[1]
            for column in kl.loop(0, whole, lanes):
                (upcoming + column).prefetch()
                add(total + column, source + column, factor, None)
            with kl.when(whole < width):
                add(total + whole, source + whole, factor, kl.first_lanes(width - whole, lanes))
