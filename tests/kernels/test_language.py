import numpy as np
import pytest

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.steps import HostCall, Table, temporary
from tests.kernels.harness import run

CHUNK = 1000


@kl.kernel
def scale(out, x, count, factor, *, lanes):
    start = kl.task() * CHUNK
    stop = kl.minimum(start + CHUNK, count)
    for index in kl.loop(start, stop, lanes):
        mask = kl.first_lanes(stop - index, lanes)
        (out + index).store((x + index).load(lanes, mask) * factor.to(x.dtype), mask)


def scaling(out, x, factor):
    return scale.launch(out, x, x.numel, factor, tasks=-(-x.numel // CHUNK), lanes=8)


@pytest.mark.parametrize("count", [0, 1, 7, 8, 1001, 100_003])
def test_masked_tails_touch_only_their_lanes(count):
    x = np.arange(count, dtype=np.float32)
    out, _ = run(lambda out, x: [scaling(out, x, 2.0)], np.zeros_like(x), x)
    np.testing.assert_array_equal(out, 2 * x)


def test_temporaries_pass_between_native_and_host_steps():
    def plan(out, x):
        first, second = temporary(x.dtype, x.shape), temporary(x.dtype, x.shape)
        negate = HostCall(lambda out, x: np.negative(x, out=out), (second, first))
        return [scaling(first, x, 2.0), negate, scaling(out, second, 3.0)]

    x = np.arange(5000.0)
    np.testing.assert_array_equal(run(plan, np.zeros_like(x), x)[0], -6 * x)


@kl.kernel
def pick(out, x, indices, bound):
    index = indices[kl.task()]
    kl.require(index < bound, index)
    kl.scratch(x.dtype)[0] = x.gather(index.spread(4))[2]
    out[kl.task()] = kl.scratch(x.dtype)[0]


def picking(indices):
    return lambda out, x: [pick.launch(out, x, Table(indices), x.numel, tasks=3, scratch=8, error=IndexError)]


def test_tables_and_scratch_reach_the_kernel():
    assert run(picking([2, 0, 1]), np.zeros(3), np.array([5.0, 6.0, 7.0]))[0].tolist() == [7, 5, 6]


def test_a_failed_requirement_raises_with_its_culprit():
    with pytest.raises(IndexError, match="99"):
        run(picking([2, 99, 1]), np.zeros(3), np.zeros(3))


@kl.kernel
def convert(out, x):
    out.store(x.load(8).to(out.dtype))


REAL = [dtype for dtype in dtypes.BY_NAME.values() if not dtype.is_complex]


@pytest.mark.parametrize("source", REAL, ids=repr)
def test_conversions_match_numpy(source):
    x = np.array([0, 1, 2.5, 3.99, 17.03, 100.7, 126.5, 127]).astype(source._numpy)
    for target in REAL:
        out, _ = run(lambda out, x: [convert.launch(out, x)], np.zeros(8, target._numpy), x)
        np.testing.assert_array_equal(out, x.astype(np.float64).astype(target._numpy))


def test_mixed_dtypes_are_refused_while_tracing():
    @kl.kernel
    def mixed(x, count):
        x[0] = x[0] + count

    with pytest.raises(TypeError, match="mixed dtypes"):
        run(lambda x: [mixed.launch(x, 1)], np.zeros(1))
