"""The code of one task of a matrix product.

The packed method keeps a block of B in the second-level cache, and sweeps a few rows of A across it at a time. So the
output is written along its rows, and an A with contiguous rows needs no packing.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from fluvial.ir import language as kl
from fluvial.kernels import few_rows
from fluvial.kernels.tile import CACHE_LINE, Matrix, Sums, Tile, either, narrowed, pack, panels, spans, write_rows

# Half of a small second-level cache, and a depth at which a tile's rows of A take about a quarter of the first.
_PACKED_B_BYTES, _PANEL_DEPTH_BYTES = 256 << 10, 1536
# Rows of a transposed A that are packed together: whole tiles, and whole cache lines.
_SLAB_ROWS = 48
# Unused rows after each packed panel, which keep the panels in different sets of the cache.
_GAP = 3
_WIDEST_BLOCK, _UNROLL, _PAGE = 4096, 4, 4096


class Method(enum.IntEnum):
    PACKED = 0
    DOT_COLUMNS = 1
    COMBINE_ROWS = 2


def deepest_panel(tile: Tile) -> int:
    return _PANEL_DEPTH_BYTES // tile.dtype.itemsize


def widest_block(method: Method, tile: Tile, rows: int, depth: int) -> int:
    if method is not Method.PACKED:
        return _WIDEST_BLOCK // max(rows, 1) + few_rows.PADDING
    panel_depth = depth // -(-depth // deepest_panel(tile)) if depth else 1
    return min(_PACKED_B_BYTES // (panel_depth * tile.dtype.itemsize) & -tile.width, _WIDEST_BLOCK)


def scratch_elements(method: Method, rows: int, columns: int, depth: int, panel_depth: int) -> int:
    if method is Method.PACKED:
        return (columns + _SLAB_ROWS) * (panel_depth + _GAP)
    return rows * (columns + (depth if method is Method.DOT_COLUMNS else 0))


class Block(NamedTuple):
    """`out = a @ b`, plus `addend` if `adds`."""

    out: Matrix
    a: Matrix
    b: Matrix
    addend: Matrix
    adds: kl.Value
    rows: kl.Value
    columns: kl.Value
    depth: kl.Value

    def multiply(self, method: kl.Value, tile: Tile, panel_depth: kl.Value) -> None:
        with kl.when(method == Method.PACKED):
            out = self.out._replace(column_stride=1)
            # Even with no depth, one pass must write the output.
            for level in kl.loop(0, kl.maximum(self.depth, 1), panel_depth):
                addend, adds = either(level == 0, self.addend, out), self.adds | (level > 0)
                a, b, depth = self.a.skip(0, level), self.b.skip(level), kl.minimum(panel_depth, self.depth - level)
                Block(out, a, b, addend, adds, self.rows, self.columns, depth)._multiply_packed(tile)
        with kl.otherwise():
            self._multiply_few_rows(method, tile)

    def _multiply_packed(self, tile: Tile) -> None:
        packed_b = panels(kl.scratch(tile.dtype), self.depth + _GAP, tile.width)
        pack(packed_b, self.b, self.depth, self.columns, tile.lanes)
        slab = Matrix(packed_b(0, (self.columns + tile.width - 1) & -tile.width), self.depth + _GAP)
        is_transposed = self.a.T.has_contiguous_rows & (self.a.column_stride > 2 * tile.rows)
        packs_a = is_transposed & (self.rows >= tile.rows) & (self.columns > tile.width)
        # Rows that lie whole pages apart would fight over one set of the cache.
        is_aliased = self.a.row_stride * tile.dtype.itemsize & (_PAGE - 1) == 0
        copies_a = is_aliased & self.a.has_contiguous_rows & (self.columns > 8 * tile.width)
        spaced = Matrix(slab.start, self.depth + tile.lanes)

        for top in kl.loop(0, self.rows, _SLAB_ROWS):
            rows = kl.minimum(_SLAB_ROWS, self.rows - top)
            with kl.when(packs_a):
                self._pack_slab(slab, top, rows, tile)
            for row in kl.loop(0, rows, tile.rows):
                height = kl.minimum(tile.rows, rows - row)
                a = either(packs_a, Matrix(slab.at(row, tile.rows - height), 1, tile.rows), self.a.skip(top + row))
                with kl.when(copies_a):
                    self._copy_rows(spaced, top + row, height, tile)
                a = either(copies_a, spaced, a)
                for column in kl.loop(0, self.columns, tile.width):
                    out, addend = self.out.skip(top + row, column), self.addend.skip(top + row, column)
                    b, width = Matrix(packed_b(0, column), tile.width), kl.minimum(tile.width, self.columns - column)
                    upcoming = self._upcoming(packs_a, top, row, column // tile.width, tile)
                    Block(out, a, b, addend, self.adds, height, width, self.depth)._multiply_tile(tile, upcoming)

    def _pack_slab(self, slab: Matrix, top: kl.Value, rows: kl.Value, tile: Tile) -> None:
        """Make each tile of a transposed A contiguous. A short last tile reaches back, so that nothing is masked."""
        for level in kl.loop(self.depth):
            line = self.a.at(top, kl.opaque(level))
            for row in range(0, _SLAB_ROWS, tile.rows):
                slab.at(row, level * tile.rows).store((line + kl.minimum(row, rows - tile.rows)).load(tile.rows))

    def _copy_rows(self, copy: Matrix, top: kl.Value, rows: kl.Value, tile: Tile) -> None:
        for row in kl.loop(rows):
            for level, count in spans(self.depth, tile.lanes):
                copy.at(row, level).store((self.a.at(top + row) + level).load(count))

    def _upcoming(self, packs_a: kl.Value, top: kl.Value, row: kl.Value, panel: kl.Value, tile: Tile) -> Matrix:
        """One tile's share of the part of A that is needed next: a row of the next tile, or a bit of the next slab."""
        next_row = self.a.skip(top + row + tile.rows + kl.minimum(panel, tile.rows - 1)).T
        share = row // tile.rows * ((self.columns + tile.width - 1) // tile.width) + panel
        offset = share // _UNROLL * (CACHE_LINE // tile.dtype.itemsize)
        next_slab = self.a.skip(top + _SLAB_ROWS + offset, share % _UNROLL).T
        return either(packs_a, either(offset <= _SLAB_ROWS, next_slab, Matrix(self.a.start, 0)), next_row)

    def _multiply_tile(self, tile: Tile, upcoming: Matrix) -> None:
        for row in range(tile.rows):
            for column in range(0, tile.width, CACHE_LINE // tile.dtype.itemsize):
                self.out.at(row, column).prefetch()
        is_whole = (self.rows == tile.rows) & (self.columns & (tile.lanes - 1) == 0) & self.addend.has_contiguous_rows
        edge = Matrix(kl.local(tile.dtype, tile.rows * tile.width), tile.width)
        destination = either(is_whole, self.out, edge)._replace(column_stride=1)
        starts = [self.a.at(kl.minimum(row, self.rows - 1)) for row in range(tile.rows)]
        for shape in narrowed(tile, self.columns):
            sums = Sums(shape)
            tuning = (_UNROLL, upcoming) if shape == tile else ()
            sums.add_products(starts.__getitem__, self.b, self.depth, self.a.column_stride, *tuning)
            with kl.when(is_whole & self.adds):
                sums.add(self.addend._replace(column_stride=1))
            sums.store(destination)
        with kl.when(~is_whole):
            self._write(edge, tile.lanes)

    def _multiply_few_rows(self, method: kl.Value, tile: Tile) -> None:
        sizes = self.rows, self.columns, self.depth
        sums = Matrix(kl.scratch(tile.dtype), (self.columns + few_rows.PADDING - 1) & -few_rows.PADDING)
        with kl.when(method == Method.DOT_COLUMNS):
            is_contiguous, copy = self.a.has_contiguous_rows, Matrix(sums.at(self.rows), self.depth)
            for row in kl.loop(kl.select(is_contiguous, 0, self.rows)):
                for level in kl.loop(self.depth):
                    copy.at(row, level).store(self.a.at(row, level).load())
            a = either(is_contiguous, self.a, copy)._replace(column_stride=1)
            few_rows.dot_columns(sums, a, self.b._replace(row_stride=1), *sizes, tile.lanes, heights=(3, 1))
        with kl.otherwise():
            few_rows.combine_rows(sums, self.a, self.b._replace(column_stride=1), *sizes, tile.lanes)
        self._write(sums, tile.lanes)

    def _write(self, sums: Matrix, lanes: int) -> None:
        with kl.when(self.addend.has_contiguous_rows & self.out.has_contiguous_rows):
            out, addend = self.out._replace(column_stride=1), self.addend._replace(column_stride=1)
            write_rows(out, sums, self.rows, self.columns, lanes, addend, self.adds)
        with kl.otherwise():
            for row in kl.loop(self.rows):
                for column in kl.loop(self.columns):
                    value = kl.Variable(sums.at(row, column).load())
                    with kl.when(self.adds):
                        value.value += self.addend.at(row, column).load()
                    self.out.at(row, column).store(value.value)
