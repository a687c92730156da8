"""Boxes: several strided dimensions that a kernel counts through as one, such as an image's pixels or a filter's taps.

A box is a table of its rank, then a size and a stride for each dimension, innermost first. Strides may be negative.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Table
from fluvial.ir.values import as_index
from fluvial.kernels.tile import Index, Matrix, pack, spans, transposed

# Images, groups, channels, three spatial dimensions, and the endless one that stops every carry.
_MOST_DIMS = 7
_ENDLESS = 1 << 62


def outer_loop(*bounds: Index) -> Iterator[kl.Value]:
    """A `kl.loop` whose addresses the optimiser leaves as they are. Rewriting a deep nest doubles its compile time."""
    return map(kl.opaque, kl.loop(*bounds))


def box(dims: Iterable[tuple[int, int]]) -> Table:
    """The box of (size, stride) pairs, given outermost first. Dimensions merge where they can, for longer runs."""
    words: list[int] = []
    for size, stride in reversed(list(dims)):
        if size <= 1:  # an empty box is never walked, and kernels divide by its sizes
            continue
        if words and stride == words[-2] * words[-1]:
            words[-2] *= size
        else:
            words += size, stride
    words = words or [1, 0]
    return Table([len(words) // 2 + 1, *words, _ENDLESS, 0])


def even_stride(box: Table) -> int | None:
    """The stride between neighbouring places, if the box is one run."""
    rank, _, stride, *_ = box.values
    return stride if rank == 2 else None


def runs(box: kl.Pointer, start: kl.Value, count: kl.Value) -> Iterator[tuple[kl.Value, kl.Value, kl.Value, kl.Value]]:
    """Cover `count` places from `start` with evenly strided runs: (places before it, offset, length, stride)."""
    dims, coordinates = box + 1, kl.local(int64, _MOST_DIMS)
    size, stride = dims[0], dims[1]
    inner, rest, line = kl.Variable(start % size), kl.Variable(start // size), kl.Variable(0)
    for dim in outer_loop(1, box[0]):
        coordinates[dim], rest.value = rest.value % dims[2 * dim], rest.value // dims[2 * dim]
        line.value += coordinates[dim] * dims[2 * dim + 1]

    done = kl.Variable(0)
    with kl.repeat(lambda: done.value < count):
        length = kl.minimum(size - inner.value, count - done.value)
        yield done.value, line.value + inner.value * stride, length, stride
        done.value, inner.value = done.value + length, 0
        carry = kl.Variable(1)
        with kl.repeat(lambda: coordinates[carry.value] + 1 == dims[2 * carry.value]):
            line.value -= coordinates[carry.value] * dims[2 * carry.value + 1]
            coordinates[carry.value] = 0
            carry.value += 1
        coordinates[carry.value] += 1
        line.value += dims[2 * carry.value + 1]


def list_offsets(offsets: kl.Pointer, box: kl.Pointer, start: kl.Value, count: kl.Value) -> None:
    for done, offset, length, stride in runs(box, start, count):
        for step in kl.loop(length):
            offsets[done + step] = offset + step * stride


class BoxMatrix(NamedTuple):
    """A matrix whose rows are the places of a box."""

    start: kl.Pointer
    rows: kl.Pointer
    column_stride: kl.Value


def read_block(
    block: Matrix, source: BoxMatrix, first_row: kl.Value, rows: kl.Value, columns: kl.Value, lanes: int
) -> None:
    """Copy rows of `source` to `block`, whose rows are contiguous and are written in whole vectors."""
    for done, offset, length, stride in runs(source.rows, first_row, rows):
        run = Matrix(source.start + offset, stride, source.column_stride)
        pack(block.skip(done).at, run, length, columns, lanes)


def write_block(
    out: BoxMatrix, block: Matrix, first_row: kl.Value, rows: kl.Value, columns: kl.Value, lanes: int, plus: Index = 0
) -> None:
    """The reverse of `read_block`."""
    for done, offset, length, stride in runs(out.rows, first_row, rows):
        unpack(Matrix(out.start + offset, stride, out.column_stride), block.skip(done), length, columns, lanes, plus)


def unpack(out: Matrix, block: Matrix, rows: kl.Value, columns: kl.Value, lanes: int, plus: Index = 0) -> None:
    """Copy exactly `block`, at its best if its rows are contiguous. Integers are widened, and get `plus` added."""

    def converted(value: kl.Value) -> kl.Value:
        return value if value.dtype.is_floating_point else value.to(out.start.dtype) + plus

    piece = 16 // block.start.dtype.itemsize
    has_vectors = as_index(block.column_stride) == 1
    with kl.when(has_vectors & (as_index(out.column_stride) == 1)):
        for row in outer_loop(rows):
            for column, count in spans(columns, lanes):
                (out.at(row) + column).store(converted(block.at(row, column).load(count)))
    with kl.otherwise():
        turned = kl.select(has_vectors & (as_index(out.row_stride) == 1) & (rows >= lanes), columns & -piece, 0)
        for column in outer_loop(0, turned, piece):
            for row in outer_loop(0, rows, lanes):
                first = kl.minimum(row, rows - lanes)  # the last vector overlaps the one before
                pieces = [block.skip(first).at(lane, column).load(piece) for lane in range(lanes)]
                for step, vector in enumerate(transposed(pieces)):
                    (out.at(0, column + step) + first).store(converted(vector))
        for column in outer_loop(turned, columns):
            for row in kl.loop(rows):
                out.at(row, column).store(converted(block.at(row, column).load()))
