"""The register tile at the heart of matrix products, and the packing that feeds it. These functions emit code.

A tile of the product `A @ B` stays in registers while the depth is summed over. Each step broadcasts one element from
each row of A, so A may lie anywhere, and loads whole vectors from one row of B, so B is packed first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.dtypes import int64
from fluvial.ir.target import Target
from fluvial.ir.values import as_index

Index: TypeAlias = "kl.Value | int"
# Where the vector that starts at (row, column) goes.
Placement: TypeAlias = Callable[[Index, Index], kl.Pointer]

# Shuffles are cheapest within each 128-bit piece of a vector.
_PIECE_BYTES = 16
CACHE_LINE = 64
# The hardware's own prefetching misses short rows that lie far apart, and stops at the end of a page.
_ROWS_AHEAD = 8


class Matrix(NamedTuple):
    """A strided matrix as a kernel sees it."""

    start: kl.Pointer
    row_stride: Index
    column_stride: Index = 1

    @property
    def T(self) -> Matrix:
        return Matrix(self.start, self.column_stride, self.row_stride)

    @property
    def has_contiguous_rows(self) -> kl.Value:
        return as_index(self.column_stride) == 1

    def at(self, row: Index, column: Index = 0) -> kl.Pointer:
        return self.start + (row * self.row_stride + column * self.column_stride)

    def skip(self, rows: Index, columns: Index = 0) -> Matrix:
        return self._replace(start=self.at(rows, columns))


def either(condition: kl.Value, if_true: Matrix, if_false: Matrix) -> Matrix:
    address = kl.select(condition, if_true.start.address(), if_false.start.address())
    strides = (kl.select(condition, *pair) for pair in zip(if_true[1:], if_false[1:]))
    return Matrix(kl.Pointer.at(address, if_true.start.dtype), *strides)


class Tile(NamedTuple):
    dtype: DType
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def largest_tile(target: Target, dtype: DType) -> Tile:
    """Three quarters of the registers hold sums, and the rest one step's operands."""
    return Tile(dtype, 6, target.vector_registers // 8, target.lanes(dtype))


def narrowed(tile: Tile, columns: kl.Value) -> Iterator[Tile]:
    """A branch for each width of `tile`, of which the narrowest that covers 1 to `tile.width` columns runs."""
    for vectors in range(tile.vectors, 0, -1):
        with kl.when((columns > (vectors - 1) * tile.lanes) & (columns <= vectors * tile.lanes)):
            yield tile._replace(vectors=vectors)


class Sums:
    """A tile of running sums, which start at zero. `cells[row][vector]` is a `Variable`."""

    def __init__(self, tile: Tile) -> None:
        self.tile = tile
        zero = kl.constant(0, tile.dtype, tile.lanes)
        self.cells = [[kl.Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]

    def __iter__(self) -> Iterator[tuple[int, int, kl.Variable]]:
        """Each cell, after its row and its first column."""
        for row, cells in enumerate(self.cells):
            for vector, cell in enumerate(cells):
                yield row, vector * self.tile.lanes, cell

    def add_products(
        self,
        a_row: Callable[[int], kl.Pointer],
        b: Matrix,
        depth: Index,
        a_step: Index = 1,
        unroll: int = 1,
        upcoming: Matrix | None = None,
    ) -> None:
        """Add `A @ b`, where `A[row, step]` is `a_row(row)[step * a_step]` and `b` has contiguous rows.

        Past the last row of A, `a_row` should repeat a real one. `unroll` is a power of two. Meanwhile, every
        `unroll`th row of `upcoming` has its first cache line prefetched, and with it `b` is prefetched too.
        """
        starts, lanes = [a_row(row) for row in range(self.tile.rows)], self.tile.lanes
        offset = kl.Variable(0)

        def add_step(step: kl.Value) -> None:
            vectors = [b.at(step, vector * lanes).load(lanes) for vector in range(self.tile.vectors)]
            for column in range(0, self.tile.width if upcoming else 0, CACHE_LINE // self.tile.dtype.itemsize):
                b.at(step + _ROWS_AHEAD, column).prefetch()
            at = offset.value if isinstance(a_step, kl.Value) else step * a_step
            for start, cells in zip(starts, self.cells):
                element = start[at].spread(lanes)
                for vector, cell in zip(vectors, cells):
                    cell.value = kl.fma(element, vector, cell.value)
            # Otherwise LLVM gives each row of each unrolled step its own register, and runs out of them.
            offset.value = kl.opaque(at + a_step)

        unrolled = depth & -unroll
        for first in kl.loop(0, unrolled, unroll):
            if upcoming:
                upcoming.at(first).prefetch()
            for step in range(unroll):
                add_step(first + step)
        if unroll > 1:
            for rest in kl.loop(unrolled, depth):
                add_step(rest)

    def add(self, addend: Matrix) -> None:
        for row, column, cell in self:
            cell.value += addend.at(row, column).load(self.tile.lanes)

    def store(self, out: Matrix) -> None:
        """Write the whole tile. At a matrix's edge, store to `kl.local` memory and finish with `write_rows`."""
        for row, column, cell in self:
            out.at(row, column).store(cell.value)


def write_rows(
    out: Matrix, block: Matrix, rows: Index, columns: Index, lanes: int, addend: Matrix, adds: kl.Value
) -> None:
    """Write `block`, plus `addend` if `adds`, and nothing beyond `columns`. All three have contiguous rows."""

    def write(row: kl.Value, column: Index, count: int) -> None:
        value = kl.Variable(block.at(row, column).load(count))
        with kl.when(adds):
            value.value += addend.at(row, column).load(count)
        out.at(row, column).store(value.value)

    for row in kl.loop(rows):
        for column, count in spans(columns, lanes):
            write(row, column, count)


def spans(length: Index, lanes: int) -> Iterator[tuple[kl.Value, int]]:
    """Cover `length` with (start, lanes): whole vectors, then halves of halves. Masked stores can be far slower."""
    length = as_index(length)
    for start in kl.loop(0, length & -lanes, lanes):
        yield start, lanes
    while lanes := lanes // 2:
        with kl.when(length & lanes != 0):
            yield length & (-2 * lanes), lanes


def panels(start: kl.Pointer, rows: Index, width: int) -> Placement:
    """Panels of `width` columns, a power of two, one after another. Each holds its `rows` rows contiguously."""
    return lambda row, column: start + ((column & -width) * rows + row * width + (column & (width - 1)))


def pack(place: Placement, source: Matrix, rows: Index, columns: Index, lanes: int) -> None:
    """Copy a matrix of any strides in whole vectors. Lanes past the last column get zeros, or repeat that column."""
    with kl.when(source.has_contiguous_rows):
        pack_rows(place, source, rows, columns, lanes)
    with kl.otherwise():
        pack_columns(place, source, rows, columns, lanes)


def pack_rows(place: Placement, source: Matrix, rows: Index, columns: Index, lanes: int) -> None:
    """`pack`, for a source with contiguous rows."""
    whole = as_index(columns) // lanes * lanes
    tail = kl.first_lanes(columns - whole, lanes)
    for row in kl.loop(rows):
        line = source.at(row)
        for column in kl.loop(0, whole, lanes):
            source.at(row + _ROWS_AHEAD, column).prefetch()
            place(row, column).store((line + column).load(lanes))
        with kl.when(whole < columns):
            place(row, whole).store((line + whole).load(lanes, tail))


def pack_columns(place: Placement, source: Matrix, rows: Index, columns: Index, lanes: int) -> None:
    """`pack`, at its best for a source with contiguous columns."""
    piece = _PIECE_BYTES // source.start.dtype.itemsize
    transposable = kl.select(source.T.has_contiguous_rows, rows & -piece, 0)
    for column in kl.loop(0, columns, lanes):
        offsets = kl.minimum(kl.constant(range(lanes), int64) + column, columns - 1) * source.column_stride
        lines = [source.start + offsets[lane] for lane in range(lanes)]
        for first in kl.loop(0, transposable, piece):
            for row, vector in enumerate(transposed([(line + first).load(piece) for line in lines])):
                place(first + row, column).store(vector)
        for rest in kl.loop(transposable, rows):
            place(rest, column).store(source.at(rest).gather(offsets))


def transposed(pieces: Sequence[kl.Value]) -> list[kl.Value]:
    """Turn 128-bit vectors on their side: lane `i` of result `j` is lane `j` of `pieces[i]`."""
    size = pieces[0].lanes
    vectors = [_joined(pieces[first::size]) for first in range(size)]
    for _ in range(size.bit_length() - 1):
        vectors = [vector for pair in _zipped(vectors) for vector in pair]
    return vectors


def lane_sums(vectors: Sequence[kl.Value]) -> kl.Value:
    """Lane `i` of the result is the sum of `vectors[i]`. Their number fills one or more 128-bit pieces."""
    size = _PIECE_BYTES // vectors[0].dtype.itemsize
    if len(vectors) > size:
        return _joined([lane_sums(vectors[first : first + size]) for first in range(0, len(vectors), size)])
    while len(vectors) > 1:
        vectors = [low + high for low, high in _zipped(vectors)]
    total = vectors[0]
    while (half := total.lanes // 2) >= size:
        total = kl.shuffle(total, total, range(half)) + kl.shuffle(total, total, range(half, 2 * half))
    return total


def _zipped(vectors: Sequence[kl.Value]) -> Iterator[tuple[kl.Value, kl.Value]]:
    """Pair the first half of `vectors` with the second, and interleave the low and the high half of each piece."""
    size, lanes = _PIECE_BYTES // vectors[0].dtype.itemsize, vectors[0].lanes
    low = [lane // size * size + lane % size // 2 + lane % 2 * lanes for lane in range(lanes)]
    for a, b in zip(vectors, vectors[len(vectors) // 2 :]):
        yield kl.shuffle(a, b, low), kl.shuffle(a, b, [pick + size // 2 for pick in low])


def _joined(pieces: Sequence[kl.Value]) -> kl.Value:
    while len(pieces) > 1:
        pieces = [kl.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(pieces[::2], pieces[1::2])]
    return pieces[0]
