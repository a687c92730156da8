import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fluvial.backends.numpy import pooling as reference
from fluvial.ir import dtypes
from fluvial.ir.target import AVX2, AVX512, NEON
from fluvial.ir.window import Window
from fluvial.kernels.pooling import plan_max_pool, plan_window_spread, plan_window_sum
from tests.kernels.harness import run

# x's shape, the window's size, stride, padding and dilation, and ceil_mode.
CASES = [
    ((2, 19, 33, 70), (3, 3), (2, 2), (1, 1), (1, 1), False),
    ((2, 272, 40, 17), (3, 2), (2, 1), (1, 1), (1, 1), False),
    ((3, 3, 9, 8), (2, 3), (2, 2), (0, 1), (1, 1), True),
    ((1, 40, 7, 7), (7, 7), (7, 7), (0, 0), (1, 1), False),
    ((9, 1, 50, 41), (3, 2), (4, 3), (1, 1), (6, 2), True),
    ((1, 1, 60, 60), (2, 2), (5, 1), (0, 0), (1, 1), False),
    ((2, 9, 1, 1), (3, 3), (1, 1), (1, 1), (1, 1), False),
    ((0, 3, 4, 4), (2, 2), (2, 2), (0, 0), (1, 1), False),
    ((2, 5, 2001), (5,), (3,), (2,), (2,), True),
    ((2, 17, 11, 9, 10), (3, 2, 3), (2, 1, 3), (1, 0, 1), (1, 2, 1), True),
]


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def with_gaps(array):
    return np.repeat(array.swapaxes(0, -1), 2, -1).copy()[..., ::2].swapaxes(0, -1)


def broadcast(array):
    return np.broadcast_to(array[:, :1, ..., :1], array.shape)


# How the inputs and the outputs lie in memory.
LAYOUTS = [(np.copy, np.copy), (channels_last, channels_last), (with_gaps, np.copy), (broadcast, channels_last)]


def sample(case, dtype):
    """Small integers, so that there are ties and sums are exact; and PyTorch's maxima of them."""
    shape, *window, ceil_mode = case
    rng = np.random.default_rng(0)
    x = rng.integers(9, size=shape).astype(dtype)
    spiked = rng.choice(np.array([1, 2, 3, np.nan] + 20 * [-np.inf], dtype), shape)
    pool = getattr(F, f"max_pool{len(shape) - 2}d")
    expected = [pool(torch.tensor(array), *window, ceil_mode, return_indices=True) for array in (x, spiked)]
    return Window(*window), (x, spiked), expected


def maxima(plan, x, shape, window, *target, layout=np.copy):
    outputs = layout(np.full(shape, 77, x.dtype)), layout(np.full(shape, 77))
    return run(lambda *operands: plan(*target, *operands, window), *outputs, x)[:2]


def sums(plan, x, shape, window, *target, layout=np.copy):
    return run(lambda *operands: plan(*target, *operands, window), layout(np.full(shape, 77, x.dtype)), x)[0]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_numpy_matches_pytorch(case):
    window, inputs, expected = sample(case, np.float64)
    for x, (values, indices) in zip(inputs, expected):
        np.testing.assert_equal(maxima(reference.max_pool, x, values.shape, window), [values.numpy(), indices.numpy()])
    x, grad = inputs[0], expected[0][0].numpy()
    total = sums(reference.window_sum, x, grad.shape, window)
    assert np.vdot(total, grad) == np.vdot(x, sums(reference.window_spread, grad, x.shape, window))
    if set(window.dilation) == {1} and x.ndim == 4:
        np.testing.assert_equal(total, F.avg_pool2d(torch.tensor(x), *window[:3], case[-1], divisor_override=1).numpy())


def check_against_numpy(case, dtype, target, layouts):
    window, inputs, expected = sample(case, dtype)
    arrange, layout = layouts
    x, grad = arrange(inputs[0]), arrange(expected[0][0].numpy())
    for compute, plan, twin, source, shape in [
        (maxima, plan_max_pool, reference.max_pool, x, grad.shape),
        (maxima, plan_max_pool, reference.max_pool, arrange(inputs[1]), grad.shape),
        (sums, plan_window_sum, reference.window_sum, x, grad.shape),
        (sums, plan_window_spread, reference.window_spread, grad, x.shape),
    ]:
        actual = compute(plan, source, shape, window, target, layout=layout)
        np.testing.assert_equal(actual, compute(twin, source, shape, window))


@pytest.mark.parametrize("layouts", LAYOUTS, ids=lambda layouts: layouts[0].__name__)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_kernels_match_numpy(case, layouts):
    check_against_numpy(case, np.float32, AVX2, layouts)


@pytest.mark.parametrize(("dtype", "target"), [(np.float32, AVX512), (np.float64, NEON), (np.float64, AVX2)])
def test_other_targets_and_dtypes(dtype, target):
    for case in CASES[:4]:
        for layouts in LAYOUTS[:2]:
            check_against_numpy(case, dtype, target, layouts)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.float16, dtypes.bfloat16._numpy])
def test_numpy_pools_other_dtypes(dtype):
    x, window = np.array([[[0, 0, 3, 1, 2]]]).astype(dtype), Window((2,), (2,), (0,), (1,))
    assert [array.ravel().tolist() for array in maxima(reference.max_pool, x, (1, 1, 3), window)] == [
        [0, 3, 2],
        [0, 2, 4],
    ]
    assert sums(reference.window_sum, x, (1, 1, 3), window).ravel().tolist() == [0, 4, 2]


def test_a_window_that_misses_the_input_points_inside_it():
    x, window = np.ones((1, 1, 1), np.float32), Window((2,), (1,), (1,), (2,))
    for results in maxima(plan_max_pool, x, x.shape, window, AVX2), maxima(reference.max_pool, x, x.shape, window):
        assert [array.item() for array in results] == [-np.inf, 0]
