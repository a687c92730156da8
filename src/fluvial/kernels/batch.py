"""Batches of any rank: a table made while planning, and the code that finds each operand's matrix with it."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Table


def merged_batch(operands: Sequence[Operand], rank: int) -> list[list[int]]:
    """The first `rank` dimensions, merged into as few as all operands allow: [size, *strides], innermost first."""
    dims: list[list[int]] = []
    for dim in reversed(range(rank)):
        size, strides = operands[0].shape[dim], [operand.strides[dim] for operand in operands]
        if dims and strides == [dims[-1][0] * stride for stride in dims[-1][1:]]:
            dims[-1][0] *= size
        elif size != 1:
            dims.append([size, *strides])
    return dims


def batch_table(dims: Sequence[Sequence[int]]) -> Table:
    return Table([len(dims), *(word for dim in dims for word in dim)])


def batch_item(table: kl.Pointer, index: kl.Value, starts: Sequence[kl.Pointer]) -> list[kl.Pointer]:
    """Each operand's first element in item `index` of the batch."""
    offsets, rest = [kl.Variable(0) for _ in starts], kl.Variable(index)
    for dim in kl.loop(table[0]):
        words = table + (1 + dim * (1 + len(starts)))
        position = kl.Variable(rest.value)
        with kl.when(dim < table[0] - 1):  # most batches have one dimension, and need no division
            position.value, rest.value = rest.value % words[0], rest.value // words[0]
        for number, offset in enumerate(offsets):
            offset.value += position.value * words[1 + number]
    return [start + offset.value for start, offset in zip(starts, offsets)]
