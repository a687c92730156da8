"""What attention's forward and backward kernels share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.dtypes import int32, int64
from fluvial.ir.steps import Argument, Operand
from fluvial.ir.target import Target
from fluvial.ir.values import as_index
from fluvial.kernels.batch import batch_item, batch_table, merged_batch
from fluvial.kernels.tile import Index, Matrix, Sums, Tile, pack

# The most queries and keys that are worked on together.
QUERIES, KEYS = 128, 128
# In multiply-adds.
SMALLEST_TASK = 1 << 18
ENOUGH_TASKS = 16


def attention_tile(target: Target, dtype: DType) -> Tile:
    """Half the registers. Its sides are powers of two, as head sizes are, and its rows divide its width."""
    rows = 8 if target.vector_bytes >= 64 else 4
    return Tile(dtype, rows, target.vector_registers // 2 // rows, target.lanes(dtype))


def as_one_row(operand: Operand) -> Operand:
    *batch, length = operand.shape
    return operand.view((*batch, 1, length), (*operand.strides[:-1], 0, operand.strides[-1]))


def describe(operands: list[Operand]) -> list[Argument]:
    """Batches of matrices as kernel arguments, which `matrices` reads."""
    strides: list[Argument] = [stride for operand in operands for stride in operand.strides[-2:]]
    return [list(operands), strides, batch_table(merged_batch(operands, len(operands[0].shape) - 2))]


def matrices(description: list[Any], item: kl.Value) -> list[Matrix]:
    starts, strides, batch = description
    return list(map(Matrix, batch_item(batch, item, starts), strides[::2], strides[1::2]))


def scratch_bytes(shapes: Sequence[tuple[Index, Index]], tile: Tile) -> int:
    return sum(math.prod(_padded(shape, tile)) for shape in shapes) * tile.dtype.itemsize


def scratch_matrices(shapes: Sequence[tuple[Index, Index]], tile: Tile) -> Iterator[Matrix]:
    start = kl.scratch(tile.dtype)
    for shape in shapes:
        rows, stride = _padded(shape, tile)
        yield Matrix(start, stride)
        start += rows * stride


def _padded(shape: tuple[Index, Index], tile: Tile) -> tuple[Any, Any]:
    """Whole tiles, and an odd number across, which spreads a column over all sets of the cache."""
    rows, columns = shape
    return (rows + tile.rows - 1) & -tile.rows, (columns + tile.width - 1) & -tile.width | tile.width


class Copy(NamedTuple):
    destination: Matrix
    source: Matrix
    rows: Index
    columns: Index


def copy_in(copies: Sequence[Copy], tile: Tile) -> None:
    """Fill scratch matrices. The copies run from a table, so that they share one piece of code."""
    described = [
        (to.start.address(), to.row_stride, source.start.address(), *source[1:], rows, columns)
        for to, source, rows, columns in copies
    ]
    table = Matrix(kl.local(int64, len(copies) * len(described[0])), len(described[0]))
    for number, words in enumerate(described):
        for place, word in enumerate(words):
            table.at(number, place).store(word)
    for copy in kl.loop(len(copies)):
        to, stride, start, row_stride, column_stride, rows, columns = (
            table.at(copy, place).load() for place in range(len(described[0]))
        )
        destination = Matrix(kl.Pointer.at(to, tile.dtype), stride)
        pack(
            destination.at,
            Matrix(kl.Pointer.at(start, tile.dtype), row_stride, column_stride),
            rows,
            columns,
            tile.lanes,
        )
        # Stale lanes are never used, but subnormal ones would slow the others down.
        for column in kl.loop(
            (columns + tile.lanes - 1) & -tile.lanes, (columns + tile.width - 1) & -tile.width, tile.lanes
        ):
            for row in kl.loop(rows):
                destination.at(row, column).store(zeros(tile))


def zeros(tile: Tile) -> kl.Value:
    return kl.constant(0, tile.dtype, tile.lanes)


def fill_zeros(out: Matrix, rows: kl.Value, columns: kl.Value, tile: Tile) -> None:
    for row in kl.loop(rows):
        for column in kl.loop(0, (columns + tile.width - 1) & -tile.width, tile.lanes):
            out.at(row, column).store(zeros(tile))


def product_tile(a: Matrix, b: Matrix, row: kl.Value, rows: Index, depth: Index, tile: Tile) -> Sums:
    """The tile of `a @ b` that starts at `row`. Past `rows` it repeats the last row."""
    sums = Sums(tile)
    sums.add_products(lambda below: a.at(kl.minimum(row + below, rows - 1)), b, depth, a.column_stride, unroll=2)
    return sums


class Scoring(NamedTuple):
    has_mask: kl.Value
    causal: kl.Value
    scale: kl.Value

    def visible(self, keys: Index, lead: Index) -> kl.Value:
        """How many of `keys` are seen by a query that is `lead` places after the first of them."""
        return kl.select(self.causal != 0, kl.minimum(keys, lead + 1), keys)

    def score(
        self, scores: Matrix, k: Matrix, q_t: Matrix, keys: kl.Value, size: kl.Value, lead: kl.Value, tile: Tile
    ) -> None:
        """Score one tile's width of queries, the first of which is `lead` places after the first key.

        If there is a mask, `scores` holds it on entry.
        """
        scale = self.scale.to(tile.dtype)
        for key in kl.loop(0, keys, tile.rows):
            sums = product_tile(k, q_t, key, keys, size, tile)
            for _, _, cell in sums:
                cell.value *= scale
            with kl.when(self.has_mask != 0):
                sums.add(scores.skip(key))
            sums.store(scores.skip(key))
        for key in kl.loop(self.visible(keys, lead), keys):
            for column in range(0, tile.width, tile.lanes):
                is_hidden = kl.constant(range(column, column + tile.lanes), int32) < as_index(key - lead).to(int32)
                place = scores.at(key, column)
                place.store(kl.select(is_hidden, -math.inf, place.load(tile.lanes)))


def finite_shift(largest: kl.Value) -> kl.Value:
    """What to take from scores before `exp`. With every key masked, that gives zeros, not NaN."""
    return kl.select(largest == -math.inf, 0, largest)
