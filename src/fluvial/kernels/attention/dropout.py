"""Dropout of attention's weights. The mask is drawn again wherever it is needed, one panel of scores at a time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int32, int64, uint32
from fluvial.ir.steps import Argument
from fluvial.kernels import philox
from fluvial.kernels.attention.blocks import KEYS
from fluvial.kernels.tile import Matrix, Tile

_BITS = 32


def kept_factor(rate: float) -> float:
    return 1 / (1 - rate) if rate < 1 else 0.0


def threshold(rate: float) -> int:
    """The least of a random word's top 24 bits that keeps a weight: as a float32 in [0, 1), it is at least `rate`."""
    return math.ceil(float(np.float32(rate)) * 2**24)


def arguments(rate: float) -> list[Argument]:
    return [threshold(rate), kept_factor(rate)]


class Dropout(NamedTuple):
    """For one matrix of scores, whose rows of `row_length` follow one another in the random stream from `origin`."""

    seed: kl.Value
    stream: kl.Value
    origin: kl.Value
    row_length: kl.Value
    threshold: kl.Value
    factor: kl.Value

    @staticmethod
    def of(draws: Matrix, row_length: kl.Value, settings: list[kl.Value]) -> Dropout:
        seed, stream, origin = (draws.at(0, column).load() for column in range(3))
        return Dropout(seed, stream, origin, row_length, *settings)

    def panel(self, first_query: kl.Value, first_key: kl.Value, keys: kl.Value, tile: Tile) -> Mask:
        """The mask for one tile's width of queries, and up to `KEYS` keys."""
        bits = Matrix(kl.local(uint32, (KEYS // _BITS + 2) * tile.width), tile.width)
        lanes, least = tile.lanes, self.threshold.to(int32)
        for column in kl.loop(0, tile.width, lanes):
            queries = kl.constant(range(lanes), int64) + (first_query + column)
            position = queries * self.row_length + (self.origin + first_key)
            # A row may start up to three words into one of Philox's blocks of four.
            for start in kl.loop(0, keys + 3, _BITS):
                word = kl.Variable(kl.constant(0, uint32, lanes))
                for key in kl.loop(start, kl.minimum(start + _BITS, keys + 3), 4):
                    nibble = kl.constant(0, uint32, lanes)
                    for bit, random in enumerate(philox.block(self.seed, self.stream, (position >> 2) + (key >> 2))):
                        is_kept = (random.to(uint32) >> 8).to(int32) >= least
                        nibble |= kl.select(is_kept, kl.constant(1 << bit, uint32), 0)
                    word.value |= nibble << (key - start).to(uint32)
                bits.at(start // _BITS, column).store(word.value)
            bits.at((keys + 2) // _BITS + 1, column).store(kl.constant(0, uint32, lanes))
            early = (position & 3).to(uint32)
            for row in kl.loop((keys + _BITS - 1) // _BITS):
                low, high = (bits.at(row + step, column).load(lanes) for step in (0, 1))
                bits.at(row, column).store(low >> early | high << 1 << (_BITS - 1 - early))
        return Mask(bits, self.factor.to(tile.dtype), lanes)


class Mask(NamedTuple):
    """A column for each query, in which a bit for each key says whether its weight is kept."""

    bits: Matrix
    factor: kl.Value
    lanes: int

    def factors(self, key: kl.Value, column: int) -> kl.Value:
        """What multiplies the weights of a vector of queries."""
        word = self.bits.at(key >> 5, column).load(self.lanes)
        return kl.select((word << (~key & (_BITS - 1)).to(uint32)).to(int32) < 0, self.factor, 0)
