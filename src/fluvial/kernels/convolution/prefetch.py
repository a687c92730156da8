"""Fetching memory during arithmetic, where the processor's own guesses fail: many short runs, far apart."""

from __future__ import annotations

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64, uint8
from fluvial.ir.values import as_index
from fluvial.kernels.boxes import BoxMatrix, outer_loop, runs
from fluvial.kernels.tile import Matrix

LINE_BYTES = 64
_CAPACITY = 2048


class PrefetchQueue:
    """Cache lines that will soon be needed. A busy loop asks for them one by one, so that it never waits on a burst."""

    def __init__(self) -> None:
        self._lines = kl.local(int64, _CAPACITY)
        self._count, self._next = kl.Variable(0), kl.Variable(0)

    def clear(self) -> None:
        self._count.value = self._next.value = 0

    def add(self, matrix: Matrix, rows: kl.Value, columns: kl.Value) -> None:
        """Lines beyond the queue's capacity are dropped."""
        row_stride, column_stride = (as_index(stride) * matrix.start.dtype.itemsize for stride in matrix[1:])
        by_rows = column_stride < row_stride
        outer, inner = kl.maximum(row_stride, column_stride), kl.minimum(row_stride, column_stride)
        last, step = (kl.select(by_rows, columns, rows) - 1) * inner, kl.maximum(inner, LINE_BYTES)
        for number in outer_loop(kl.select(by_rows, rows, columns)):
            start = matrix.start.address() + number * outer
            for address in kl.loop(start & -LINE_BYTES, start + last + 1, step):
                self._lines[self._count.value] = address
                self._count.value = kl.minimum(self._count.value + 1, _CAPACITY - 1)

    def add_block(self, matrix: BoxMatrix, first_row: kl.Value, rows: kl.Value, columns: kl.Value) -> None:
        for _, offset, length, stride in runs(matrix.rows, first_row, rows):
            self.add(Matrix(matrix.start + offset, stride, matrix.column_stride), length, columns)

    def fetch_one(self) -> None:
        with kl.when(self._next.value < self._count.value):
            kl.Pointer.at(self._lines[self._next.value], uint8).prefetch()
            self._next.value += 1
