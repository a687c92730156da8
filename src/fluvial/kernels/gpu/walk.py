"""From a thread's flat index to its place in several strided arrays, for any number of dimensions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fluvial.ir import language as kl
from fluvial.ir.steps import Argument, Operand, Table


def walk_over(sizes: Sequence[int], streams: Sequence[Sequence[int]]) -> list[Argument]:
    """The argument for `offsets_at`. Each stream has a stride for each of `sizes`, the outermost first."""
    dims: list[list[int]] = []  # from the inside out, each a size and then the strides
    for size, *strides in reversed(list(zip(sizes, *streams))):
        if dims and strides == [stride * dims[-1][0] for stride in dims[-1][1:]]:
            dims[-1][0] *= size
        elif size != 1:
            dims.append([size, *strides])
    *inner, outermost = dims or [[1] + [0] * len(streams)]
    return [len(inner), Table([number for dim in inner for number in dim]), [*outermost[1:]]]


def walk_along(dims: Iterable[int], *operands: Operand) -> list[Argument]:
    """`walk_over` those dimensions of the first operand."""
    dims = list(dims)
    return walk_over([operands[0].shape[dim] for dim in dims], [[x.strides[dim] for dim in dims] for x in operands])


def offsets_at(walk: list[Any], index: kl.Value) -> list[kl.Value]:
    return offsets_at_each(walk, [index])[0]


def offsets_at_each(walk: list[Any], indices: Sequence[kl.Value]) -> list[list[kl.Value]]:
    """Dimensions that merge into one, as contiguous ones do, cost no division."""
    inner, table, outermost = walk
    places = [(kl.Variable(index), [kl.Variable(0) for _ in outermost]) for index in indices]
    for level in kl.loop(inner):
        size, *strides = (table[level * (1 + len(outermost)) + column] for column in range(1 + len(outermost)))
        for rest, offsets in places:
            quotient = rest.value // size
            along, rest.value = rest.value - quotient * size, quotient
            for offset, stride in zip(offsets, strides):
                offset.value += along * stride
    return [[own.value + rest.value * step for own, step in zip(offsets, outermost)] for rest, offsets in places]


def pointers_at(walk: list[Any], index: kl.Value, bases: Sequence[kl.Pointer]) -> list[kl.Pointer]:
    return [base + offset for base, offset in zip(bases, offsets_at(walk, index))]


def coordinates(index: kl.Value, sizes: Sequence[kl.Value]) -> list[kl.Value]:
    """`index` as a place in an array of `sizes`, after the number of that array."""
    found = []
    for size in reversed(sizes):
        found.append(index % size)
        index = index // size
    return [index, *found[::-1]]
