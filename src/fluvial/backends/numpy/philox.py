"""Philox4x32-10 in NumPy."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fluvial.kernels.philox import KEY_STEPS, MULTIPLIERS, ROUNDS

_LOW = 0xFFFFFFFF


def random_word(seed: ArrayLike, stream: ArrayLike, position: ArrayLike) -> np.ndarray:
    """Word `position & 3` of the block whose key is `seed`, and whose counter is `position >> 2`, then `stream`."""
    position = np.asarray(position, np.int64)
    words = block((*_halves(position >> 2), *_halves(stream)), _halves(seed))
    return np.asarray(np.choose(position & 3, words), np.uint32)


def block(counter: tuple[np.ndarray, ...], key: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """Four words from a counter of four and a key of two. Each is 32 bits, held in a uint64."""
    (a, b, c, d), (low_key, high_key) = counter, key
    for _ in range(ROUNDS):
        p, q = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b, c, d = (q >> 32) ^ b ^ low_key, q & _LOW, (p >> 32) ^ d ^ high_key, p & _LOW
        low_key, high_key = (low_key + KEY_STEPS[0]) & _LOW, (high_key + KEY_STEPS[1]) & _LOW
    return a, b, c, d


def _halves(number: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    bits = np.asarray(number, np.int64).astype(np.uint64)
    return bits & _LOW, bits >> 32
