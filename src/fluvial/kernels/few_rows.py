"""Products `A @ B` where A has few rows, which read B once, in the order of its memory. These functions emit code.

Both write `out`, whose rows are contiguous and have room for `columns` rounded up to a multiple of `PADDING`.
"""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.ir import language as kl
from fluvial.ir.values import as_index
from fluvial.kernels.tile import Index, Matrix, Sums, Tile, lane_sums

PADDING = 16
# The lines of B that are read side by side.
_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 4, 8


def dot_columns(
    out: Matrix, a: Matrix, b: Matrix, rows: Index, columns: Index, depth: Index, lanes: int, heights: Sequence[int]
) -> None:
    """For contiguous rows of `a` and columns of `b`. It takes `heights` rows at once, and the last of them is 1."""
    whole = as_index(depth) & -lanes
    tail = kl.first_lanes(depth - whole, lanes)

    def add_step(sums: Sums, row: kl.Value, lines: list[kl.Pointer], step: kl.Value, mask: kl.Value | None) -> None:
        lefts = [a.at(row + below, step).load(lanes, mask) for below in range(sums.tile.rows)]
        for number, line in enumerate(lines):
            right = (line + step).load(lanes, mask)
            if len(lefts) > 1:  # one row alone waits for memory anyway
                (line + (step + _COLUMNS_AT_ONCE * b.column_stride)).prefetch()
            for left, cells in zip(lefts, sums.cells):
                cells[number].value = kl.fma(left, right, cells[number].value)

    for column in kl.loop(0, columns, _COLUMNS_AT_ONCE):
        lines = [b.at(0, kl.minimum(column + number, columns - 1)) for number in range(_COLUMNS_AT_ONCE)]
        done = kl.Variable(0)
        for height in heights:
            for row in kl.loop(done.value, rows - (height - 1), height):
                sums = Sums(Tile(out.start.dtype, height, _COLUMNS_AT_ONCE, lanes))
                for step in kl.loop(0, whole, lanes):
                    add_step(sums, row, lines, step, None)
                with kl.when(whole < depth):
                    add_step(sums, row, lines, whole, tail)
                for below, cells in enumerate(sums.cells):
                    out.at(row + below, column).store(lane_sums([cell.value for cell in cells]))
                done.value = row + height


def combine_rows(out: Matrix, a: Matrix, b: Matrix, rows: Index, columns: Index, depth: Index, lanes: int) -> None:
    """For contiguous rows of `b`."""
    whole = as_index(columns) & -lanes
    tail = kl.first_lanes(columns - whole, lanes)

    def add_vector(
        sums: kl.Pointer, terms: list[tuple[kl.Value, kl.Pointer]], column: kl.Value, mask: kl.Value | None
    ) -> None:
        total = kl.constant(0, sums.dtype, lanes)
        for weight, line in terms:
            total = kl.fma(weight, (line + column).load(lanes, mask), total)
        (sums + column).store((sums + column).load(lanes) + total)

    def add_rows(first: kl.Value, count: int) -> None:
        for row in kl.loop(rows):
            terms = [(a.at(row, first + step).load().spread(lanes), b.at(first + step)) for step in range(count)]
            for column in kl.loop(0, whole, lanes):
                add_vector(out.at(row), terms, column, None)
            with kl.when(whole < columns):
                add_vector(out.at(row), terms, whole, tail)

    for row in kl.loop(rows):
        for column in kl.loop(0, columns, lanes):
            out.at(row, column).store(kl.constant(0, out.start.dtype, lanes))
    grouped = depth & -_ROWS_AT_ONCE
    for first in kl.loop(0, grouped, _ROWS_AT_ONCE):
        add_rows(first, _ROWS_AT_ONCE)
    for first in kl.loop(grouped, depth):
        add_rows(first, 1)
