"""Sorting and searching in NumPy.

NumPy's vectorised sort is unstable and moves no indices. So each key shares a word with its index, which breaks ties.
"""

from __future__ import annotations

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.steps import HostCall, Operand, Step

_KEYS_AT_ONCE = 1 << 16  # so that the passes over them stay in the cache


def ranking(out: Operand, source: Operand, descending: bool, start: int) -> list[Step]:
    """The indices that a stable sort of each row puts at `start` and after, as many as `out`'s rows hold."""
    length, count = source.shape[-1], out.shape[-1]
    block = -(-_KEYS_AT_ONCE // max(length, 1))

    def run(out: np.ndarray, source: np.ndarray) -> None:
        rows = source.reshape(-1, length)
        found = out.reshape(-1, count)
        for first in range(0, len(rows), block):
            keys = _keys(rows[first : first + block])
            found[first : first + block] = _ranked(~keys if descending else keys, start, start + count)
        if not np.may_share_memory(found, out):
            out[...] = found.reshape(out.shape)

    return [HostCall(run, (out, source))] if out.numel else []


def _keys(rows: np.ndarray) -> np.ndarray:
    """Integers that sort as `rows` do, with NaN above all and the two zeros equal."""
    dtype = dtypes.of_numpy(rows.dtype)
    if not dtype.is_floating_point:
        return rows.view(np.int64) ^ np.iinfo(np.int64).min if dtype is dtypes.uint64 else rows.astype(np.int64)
    floats = np.add(rows.astype(dtypes.widened(dtype)._numpy, copy=False), 0, order="C")  # -0 + 0 is 0
    is_nan, bits = np.isnan(floats), floats.view(f"i{floats.itemsize}")
    limits = np.iinfo(bits.dtype)
    bits ^= (bits >> (limits.bits - 1)) & limits.max
    bits[is_nan] = limits.max
    return bits


def _ranked(keys: np.ndarray, start: int, stop: int) -> np.ndarray:
    length = keys.shape[-1]
    index_bits = (length - 1).bit_length()
    key_bits = max(int(keys.max()), ~int(keys.min())).bit_length() + 1
    dropped = max(key_bits + index_bits - 64, 0)
    words = np.left_shift(keys >> dropped if dropped else keys, index_bits, dtype=np.int64, order="C")
    words |= np.arange(length)
    if dropped:
        # The order is nearly right without the keys' last bits, and a merge sort finishes it in about one pass.
        words.sort()
        order = words & (2**index_bits - 1)
        mending = np.take_along_axis(keys, order, -1).argsort(kind="stable")
        return np.take_along_axis(order, mending[:, start:stop], -1)
    if stop < length:
        words.partition(stop - 1)
        words = words[:, :stop]
    if 0 < start < stop - 1 or start == length - 1:
        words.partition(start)
    words = words[:, start:]
    words.sort()
    return words & (2**index_bits - 1)


def search(out: Operand, sequence: Operand, values: Operand, right: bool) -> list[Step]:
    """A binary search for all values at once. `np.searchsorted` has no batches, and another place for NaN."""
    length = sequence.shape[-1]

    def run(out: np.ndarray, sequence: np.ndarray, values: np.ndarray) -> None:
        low, high = np.zeros_like(out), np.full_like(out, length)
        for _ in range(length.bit_length()):
            middle = (low + high) >> 1
            pivots = np.take_along_axis(sequence, np.minimum(middle, length - 1), -1)
            is_before = (pivots > values if right else pivots >= values) | (low == high)
            low, high = np.where(is_before, low, middle + 1), np.where(is_before, middle, high)
        out[...] = low

    return [HostCall(run, (out, sequence, values))]
