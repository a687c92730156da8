"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random words as a function of their position."""

from __future__ import annotations

from fluvial.ir import language as kl
from fluvial.ir.dtypes import uint32, uint64
from fluvial.ir.values import Value

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_LOW = 0xFFFFFFFF


def random_word(seed: Value, stream: Value, position: Value) -> Value:
    """Word `position & 3` of the block whose key is `seed`, and whose counter is `position >> 2`, then `stream`."""
    lanes = max(seed.lanes, stream.lanes, position.lanes)
    if lanes % 4 or seed.lanes > 1 or stream.lanes > 1:
        return _block_per_lane(seed, stream, position)
    # Positions mostly come in order. Four lanes then share a block, which saves three quarters of the work.
    word = kl.Variable(kl.constant(0, uint32, lanes))
    first = position[0] & -4
    with kl.when(kl.any_lane(position != first + kl.constant(range(lanes), position.dtype))):
        word.value = _block_per_lane(seed, stream, position)
    with kl.otherwise():
        word.value = _consecutive_blocks(seed, stream, first >> 2, lanes // 4)
    return word.value


def _round_keys(seed: Value) -> list[tuple[Value, Value]]:
    low, high = seed.to(uint32), (seed >> 32).to(uint32)
    return [(low + round * KEY_STEPS[0], high + round * KEY_STEPS[1]) for round in range(ROUNDS)]


def block(seed: Value, stream: Value, number: Value) -> tuple[Value, Value, Value, Value]:
    """The words at positions `4 * number` and after.

    Each is the low half of 64 bits, as the widening multiply wants it. The high halves hold rubbish.
    """
    a, c = number.to(uint64), stream.to(uint64)
    b, d = a >> 32, c >> 32
    for low_key, high_key in _round_keys(seed):
        p, q = (a & _LOW) * MULTIPLIERS[0], (c & _LOW) * MULTIPLIERS[1]
        a, b, c, d = (q >> 32) ^ (b ^ low_key.to(uint64)), q, (p >> 32) ^ (d ^ high_key.to(uint64)), p
    return a, b, c, d


def _block_per_lane(seed: Value, stream: Value, position: Value) -> Value:
    a, b, c, d = block(seed, stream, position >> 2)
    is_odd = position & 1 != 0
    return kl.select(position & 2 != 0, kl.select(is_odd, d, c), kl.select(is_odd, b, a)).to(uint32)


def _consecutive_blocks(seed: Value, stream: Value, first: Value, blocks: int) -> Value:
    """The words of several blocks in order. Each block is two 64-bit lanes, so one multiply serves a whole round."""
    pairs = 2 * blocks
    is_counter = kl.constant([1, 0] * blocks, uint64) == 1
    state = kl.select(is_counter, first + kl.constant([lane // 2 for lane in range(pairs)], first.dtype), stream)
    state = state.to(uint64)
    multipliers = kl.constant(MULTIPLIERS * blocks, uint64)
    for low_key, high_key in _round_keys(seed):
        products = ((state & _LOW) * multipliers).bitcast(uint32)
        backwards = kl.shuffle(products, products, [lane ^ 3 for lane in range(2 * pairs)]).bitcast(uint64)
        state = backwards ^ ((state >> 32) ^ kl.select(is_counter, low_key.to(uint64), high_key.to(uint64)))
    return state.bitcast(uint32)
