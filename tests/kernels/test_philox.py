import numpy as np
import pytest

from fluvial.backends.numpy import philox as reference
from fluvial.ir import language as kl
from fluvial.kernels.philox import random_word
from tests.kernels.harness import run

# Counter, key and result, as published with Random123.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@kl.kernel
def draw(out, seeds, streams, positions, count, *, lanes, key_lanes):
    for index in kl.loop(0, count, lanes):
        seed, stream = (seeds + index).load(key_lanes), (streams + index).load(key_lanes)
        (out + index).store(random_word(seed, stream, (positions + index).load(lanes)))


def native(seed, stream, positions, lanes=8, key_lanes=1):
    def plan(*operands):
        return [draw.launch(*operands, len(positions), lanes=lanes, key_lanes=key_lanes)]

    inputs = [np.full(len(positions), values, np.int64) for values in (seed, stream, positions)]
    return run(plan, np.zeros(len(positions), np.uint32), *inputs)[0]


@pytest.mark.parametrize(("counter", "key", "words"), KNOWN_ANSWERS)
def test_known_answers(counter, key, words):
    assert reference.block(np.array(counter, np.uint64), np.array(key, np.uint64)) == words


# A position's sign extends into the counter, so only the first two are within reach.
@pytest.mark.parametrize(("number", "words"), [(0, KNOWN_ANSWERS[0][2]), (-1, KNOWN_ANSWERS[1][2])])
def test_known_answers_by_position(number, words):
    positions = 4 * number + np.arange(4)
    assert tuple(reference.random_word(number, number, positions)) == words
    assert tuple(native(number, number, positions, lanes=4)) == words


def test_halves_go_to_their_places():
    words = reference.block(np.array([1, 2, 3, 4], np.uint64), np.array([5, 6], np.uint64))
    assert reference.random_word(6 << 32 | 5, 4 << 32 | 3, (2 << 32 | 1) << 2 | 3) == words[3]


@pytest.mark.parametrize("lanes", [1, 2, 4, 8, 16])
def test_kernel_matches_numpy(lanes):
    seeds, streams, scattered = np.random.default_rng(0).integers(-(2**63), 2**63, (3, 64))
    for positions in (np.arange(64), np.arange(64) + 3, np.arange(64) + 2**34 - 20, scattered):
        expected = reference.random_word(seeds[0], streams[0], positions)
        np.testing.assert_array_equal(native(seeds[0], streams[0], positions, lanes), expected)
    expected = reference.random_word(seeds, streams, scattered)
    np.testing.assert_array_equal(native(seeds, streams, scattered, lanes, key_lanes=lanes), expected)
