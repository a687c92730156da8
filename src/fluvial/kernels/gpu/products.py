"""The products that cuBLAS does not have: of integers, and of a table's rows into bags."""

from __future__ import annotations

from typing import Any

from fluvial.ir import grid
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step
from fluvial.kernels.gpu.walk import pointers_at, walk_along


def plan_matmul(out: Operand, a: Operand, b: Operand) -> list[Step]:
    """`out += a @ b`."""
    rows, columns = a.view(out.shape, (*a.strides[:-1], 0)), b.view(out.shape, (*b.strides[:-2], 0, b.strides[-1]))
    walk = walk_along(range(len(out.shape)), out, rows, columns)
    return [
        _matmul.launch([out, a, b], [out.numel, a.shape[-1], a.strides[-1], b.strides[-2]], walk, threads=out.numel)
    ]


@grid.kernel
def _matmul(operands: list[kl.Pointer], sizes: list[kl.Value], walk: list[Any]) -> None:
    count, depth, along_a, along_b = sizes
    with kl.when(grid.global_thread() < count):
        out, a, b = pointers_at(walk, grid.global_thread(), operands)
        total = kl.Variable(out.load())
        for k in kl.loop(depth):
            total.value += a[k * along_a] * b[k * along_b]
        out.store(total.value)


def plan_add_rows(out: Operand, table: Operand, *entries: Operand, in_order: bool) -> list[Step]:
    """`out[bags[i]] += factors[i] * table[rows[i]]`. A thread takes each column, of every entry if `in_order`."""
    length, batch = entries[0].shape[-1], len(out.shape) - 2
    shape = *out.shape[:batch], min(length, 1) if in_order else length, out.shape[-1]
    operands = [x.view(shape, (*x.strides[:batch], 0, x.strides[-1])) for x in (out, table)]
    operands += [x.view(shape, (*x.strides, 0)) for x in entries]
    strides = [x.strides[batch] for x in (out, table, *entries)]
    sizes = [operands[0].numel, out.shape[-2], table.shape[-2], length if in_order else 1]
    walk = walk_along(range(len(shape)), *operands)
    return [_add_rows.launch([*operands], [*strides], [*sizes], walk, threads=sizes[0])]


@grid.kernel
def _add_rows(operands: list[kl.Pointer], strides: list[kl.Value], sizes: list[kl.Value], walk: list[Any]) -> None:
    count, bags, height, turns = sizes
    with kl.when(grid.global_thread() < count):
        out, table, *entries = pointers_at(walk, grid.global_thread(), operands)
        for turn in kl.loop(turns):
            row, bag, factor = (listed[turn * stride] for listed, stride in zip(entries, strides[2:]))
            with kl.when((bag >= 0) & (bag < bags) & (row >= 0) & (row < height)):
                (out + bag * strides[0]).atomic_add(factor * table[row * strides[1]].to(out.dtype))
