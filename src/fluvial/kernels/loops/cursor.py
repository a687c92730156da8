"""Walks outer dimensions, of a rank known only at run time, like an odometer."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Table
from fluvial.kernels.loops.space import Dim

# Dimensions of size 1 are dropped, so no countable nest has more.
_MAX_RANK = 64
_ENDLESS = 2**63 - 1


def dims_table(dims: Sequence[Dim], streams: int) -> Table:
    """Each dimension's size and strides, from the inside out. An endless one comes last, to stop every carry."""
    words: list[int] = []
    for size, strides in dims:
        words += (size or 1, *strides)
    return Table([*words, _ENDLESS, *[0] * streams])


class Cursor:
    """The offset of each stream at the `start`-th index of a `dims_table`, counted from `origins`."""

    def __init__(self, table: kl.Pointer, start: kl.Value, origins: Sequence[kl.Value | int]) -> None:
        self._table = table
        self._width = 1 + len(origins)
        self._offsets = [kl.Variable(origin) for origin in origins]
        # The steps before each dimension wraps. The innermost count changes most, so it gets a register.
        self._left = kl.local(int64, _MAX_RANK)
        level, rest, size = kl.Variable(0), kl.Variable(start), kl.Variable(0)
        with kl.repeat(lambda: size.value != _ENDLESS):
            dim = table + level.value * self._width
            size.value = dim[0]
            index = kl.Variable(0)
            with kl.when(rest.value != 0):
                index.value, rest.value = rest.value % size.value, rest.value // size.value
                for stream, offset in enumerate(self._offsets, 1):
                    offset.value += index.value * dim[stream]
            self._left[level.value] = size.value - index.value
            level.value += 1
        self._innermost_left = kl.Variable(self._left[0])

    @property
    def offsets(self) -> list[kl.Value]:
        return [offset.value for offset in self._offsets]

    def advance(self) -> None:
        """Step to the next index. The last is followed by the first."""
        for stream, offset in enumerate(self._offsets, 1):
            offset.value += self._table[stream]
        self._innermost_left.value -= 1
        with kl.when(self._innermost_left.value == 0):
            self._innermost_left.value = self._table[0]
            level, left = kl.Variable(0), kl.Variable(0)
            with kl.repeat(lambda: left.value == 0):
                wrapped = self._table + level.value * self._width
                outer = wrapped + self._width
                for stream, offset in enumerate(self._offsets, 1):
                    offset.value += outer[stream] - wrapped[0] * wrapped[stream]
                level.value += 1
                left.value = self._left[level.value] - 1
                self._left[level.value] = kl.select(left.value == 0, outer[0], left.value)
