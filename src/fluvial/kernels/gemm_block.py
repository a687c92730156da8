"""The code of one task of a matrix product.

The packed method keeps a block of B in the second-level cache, and sweeps a few rows of A across it at a time. So the
output is written along its rows, and an A with contiguous rows needs no packing.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from fluvial.ir import language as kl
from fluvial.kernels import few_rows
from fluvial.kernels.tile import Matrix, Sums, Tile, either, narrowed, pack, pack_rows, panels, write_rows

_PACKED_B_BYTES, _PANEL_DEPTH_BYTES = 192 << 10, 2048
# Rows of a transposed A that are packed together: whole tiles, and whole cache lines.
_SLAB_ROWS = 48
_WIDEST_BLOCK = 1024


class Method(enum.IntEnum):
    PACKED = 0
    DOT_COLUMNS = 1
    COMBINE_ROWS = 2


def deepest_panel(tile: Tile) -> int:
    return _PANEL_DEPTH_BYTES // tile.dtype.itemsize


def widest_block(method: Method, tile: Tile, depth: int) -> int:
    if method is not Method.PACKED:
        return _WIDEST_BLOCK
    panel_depth = depth // -(-depth // deepest_panel(tile))
    return min(_PACKED_B_BYTES // (panel_depth * tile.dtype.itemsize) & -tile.width, _WIDEST_BLOCK)


def scratch_elements(method: Method, rows: int, columns: int, depth: int, panel_depth: int) -> int:
    if method is Method.PACKED:
        return (columns + _SLAB_ROWS) * (panel_depth + 1)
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
        # An odd height keeps the panels in different sets of the cache.
        packed_b = panels(kl.scratch(tile.dtype), self.depth | 1, tile.width)
        pack(packed_b, self.b, self.depth, self.columns, tile.lanes)
        packed_a = kl.scratch(tile.dtype) + (self.depth | 1) * ((self.columns + tile.width - 1) & -tile.width)
        packs_a = (self.a.row_stride == 1) & (self.a.column_stride > 2 * tile.rows) & (self.columns > tile.width)

        def slab(row: kl.Value, level: kl.Value | int = 0) -> kl.Pointer:
            return packed_a + (row * self.depth + level * tile.rows)

        for top in kl.loop(0, self.rows, _SLAB_ROWS):
            rows = kl.minimum(_SLAB_ROWS, self.rows - top)
            with kl.when(packs_a):
                source = Matrix(self.a.at(top), self.a.column_stride)
                pack_rows(lambda level, row: slab(row, level), source, self.depth, rows, tile.rows)
            for row in kl.loop(0, rows, tile.rows):
                a = either(packs_a, Matrix(slab(row), 1, tile.rows), self.a.skip(top + row))
                for column in kl.loop(0, self.columns, tile.width):
                    self._replace(
                        out=self.out.skip(top + row, column),
                        a=a,
                        b=Matrix(packed_b(0, column), tile.width),
                        addend=self.addend.skip(top + row, column),
                        rows=kl.minimum(tile.rows, rows - row),
                        columns=kl.minimum(tile.width, self.columns - column),
                    )._multiply_tile(tile)

    def _multiply_tile(self, tile: Tile) -> None:
        is_whole = (self.rows == tile.rows) & (self.columns & (tile.lanes - 1) == 0) & (self.addend.column_stride == 1)
        edge = Matrix(kl.local(tile.dtype, tile.rows * tile.width), tile.width)
        destination = either(is_whole, self.out, edge)._replace(column_stride=1)
        starts = [self.a.at(kl.minimum(row, self.rows - 1)) for row in range(tile.rows)]
        for shape in narrowed(tile, self.columns):
            sums = Sums(shape)
            sums.add_products(starts.__getitem__, self.b, self.depth, self.a.column_stride, 4 if shape == tile else 1)
            with kl.when(is_whole & self.adds):
                sums.add(self.addend._replace(column_stride=1))
            sums.store(destination)
        with kl.when(~is_whole):
            self._write(edge, tile.lanes)

    def _multiply_few_rows(self, method: kl.Value, tile: Tile) -> None:
        sizes = self.rows, self.columns, self.depth
        sums = Matrix(kl.scratch(tile.dtype), (self.columns + few_rows.PADDING - 1) & -few_rows.PADDING)
        with kl.when(method == Method.DOT_COLUMNS):
            is_contiguous, copy = self.a.column_stride == 1, Matrix(sums.at(self.rows), self.depth)
            for row in kl.loop(kl.select(is_contiguous, 0, self.rows)):
                for level in kl.loop(self.depth):
                    copy.at(row, level).store(self.a.at(row, level).load())
            a = either(is_contiguous, self.a, copy)._replace(column_stride=1)
            few_rows.dot_columns(sums, a, self.b._replace(row_stride=1), *sizes, tile.lanes, heights=(3, 1))
        with kl.otherwise():
            few_rows.combine_rows(sums, self.a, self.b._replace(column_stride=1), *sizes, tile.lanes)
        self._write(sums, tile.lanes)

    def _write(self, sums: Matrix, lanes: int) -> None:
        with kl.when((self.addend.column_stride == 1) & (self.out.column_stride == 1)):
            out, addend = self.out._replace(column_stride=1), self.addend._replace(column_stride=1)
            write_rows(out, sums, self.rows, self.columns, lanes, addend, self.adds)
        with kl.otherwise():
            for row in kl.loop(self.rows):
                for column in kl.loop(self.columns):
                    value = kl.Variable(sums.at(row, column).load())
                    with kl.when(self.adds):
                        value.value += self.addend.at(row, column).load()
                    self.out.at(row, column).store(value.value)
