import numpy as np
import pytest
import torch

from fluvial.backends.llvm import jit
from fluvial.backends.numpy import convolution as reference
from fluvial.ir.target import AVX2, AVX512, NEON
from fluvial.ir.window import Window
from fluvial.kernels import convolution as native
from fluvial.kernels.convolution import winograd
from fluvial.kernels.convolution.depthwise import units
from tests.kernels.harness import run
from tests.kernels.test_pooling import LAYOUTS

# x's shape, out channels, groups, and the window's size, stride, padding and dilation.
CASES = [
    ((2, 37, 9, 11), 70, 1, (3, 3), (1, 1), (1, 1), (1, 1)),
    ((3, 150, 3, 4), 131, 1, (3, 3), (1, 1), (3, 0), (1, 1)),
    ((1, 16, 7, 600), 17, 1, (3, 3), (1, 1), (0, 2), (1, 1)),
    ((4, 35, 17, 16), 9, 1, (3, 3), (1, 1), (1, 1), (1, 1)),
    ((3, 3, 45, 70), 20, 1, (7, 7), (2, 2), (3, 3), (1, 1)),
    ((5, 24, 30, 31), 9, 1, (1, 1), (1, 1), (0, 0), (1, 1)),
    ((3, 9, 1, 2), 5, 1, (1, 1), (1, 1), (0, 0), (1, 1)),
    ((2, 18, 8, 7), 33, 1, (1, 1), (2, 2), (0, 0), (1, 1)),
    ((2, 21, 10, 12), 21, 21, (3, 3), (2, 1), (1, 1), (1, 1)),
    ((2, 15, 9, 9), 10, 5, (3, 2), (1, 3), (4, 0), (2, 2)),
    ((1, 40, 6, 13), 38, 2, (2, 3), (2, 4), (0, 3), (2, 6)),
    ((1, 1, 1, 1), 1, 1, (3, 3), (3, 3), (1, 1), (1, 1)),
    ((1, 2, 1, 1), 2, 1, (1, 1), (2, 2), (1, 1), (1, 1)),
    ((0, 4, 5, 5), 6, 2, (3, 3), (1, 1), (1, 1), (1, 1)),
    ((3, 3, 20, 23), 21, 1, (4, 4), (2, 2), (1, 1), (1, 1)),
    ((2, 2, 15, 10), 9, 1, (5, 5), (5, 5), (0, 0), (1, 1)),
    ((3, 40, 4, 4), 11, 1, (4, 4), (1, 1), (0, 0), (1, 1)),
    ((2, 2, 9, 3, 14), 5, 1, (4, 3, 6), (2, 7, 3), (5, 1, 2), (1, 1, 1)),
    ((2, 5, 2001), 7, 1, (5,), (3,), (2,), (2,)),
    ((2, 6, 5, 7, 6), 18, 3, (3, 2, 3), (2, 1, 2), (1, 0, 1), (1, 2, 1)),
]


def sample(case, dtype):
    """Small integers, so that sums are exact in any order."""
    shape, filters, groups, *window = case
    rng = np.random.default_rng(0)
    pixels = [(n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in zip(shape[2:], *window)]
    shapes = shape, (filters, shape[1] // groups, *window[0]), (2 * filters,), (shape[0], filters, *pixels)
    x, weight, bias, grad = (rng.integers(-3, 4, shape).astype(dtype) for shape in shapes)
    return x, weight, bias[::2], grad, Window(*window), groups


def results(x, weight, bias, grad, window, groups, target=None, layout=np.copy):
    """The output with and without the bias, and both gradients: by the kernels if there is a target."""

    def compute(name, like, layout, *inputs, rest=()):
        def plan(*operands):
            args = *operands, *rest, window, groups
            return getattr(native, f"plan_{name}")(target, *args) if target else getattr(reference, name)(*args)

        return run(plan, layout(np.full(like.shape, np.nan, like.dtype)), *inputs)[0]

    return [
        compute("convolution", grad, layout, x, weight, bias),
        compute("convolution", grad, layout, x, weight, rest=[None]),
        compute("convolution_input_grad", x, layout, grad, weight),
        compute("convolution_weight_grad", weight, np.copy, grad, x),
    ]


def check_against_numpy(case, dtype, target, layouts):
    x, weight, bias, grad, *settings = sample(case, dtype)
    arrange, layout = layouts
    args = arrange(x), arrange(weight), bias, arrange(grad), *settings
    np.testing.assert_equal(results(*args, target, layout), results(*args))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_numpy_matches_pytorch(case):
    *arrays, window, groups = args = sample(case, np.float64)
    x, weight, bias, grad = (torch.tensor(array, requires_grad=True) for array in arrays)
    convolve = getattr(torch, f"conv{x.ndim - 2}d")
    outputs = [convolve(x, weight, addend, *window[1:], groups) for addend in (bias, None)]
    expected = *outputs, *torch.autograd.grad(outputs[0], (x, weight), grad)
    np.testing.assert_equal(results(*args), [tensor.detach().numpy() for tensor in expected])


@pytest.mark.parametrize("layouts", LAYOUTS, ids=lambda layouts: layouts[0].__name__)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_kernels_match_numpy(case, layouts):
    check_against_numpy(case, np.float32, AVX2, layouts)


@pytest.mark.parametrize(("dtype", "target"), [(np.float32, AVX512), (np.float64, NEON)])
def test_other_targets_and_dtypes(dtype, target):
    for case in CASES:
        check_against_numpy(case, dtype, target, LAYOUTS[0])


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(("images", "channels", "filters"), [(2, 0, 3), (2, 3, 0), (0, 16, 16)])
def test_empty_operands(images, channels, filters, size):
    case = (images, channels, 8, 8), filters, 1, (size, size), (1, 1), (0, 0), (1, 1)
    check_against_numpy(case, np.float32, AVX2, LAYOUTS[0])


def test_a_large_batch_goes_in_slabs(monkeypatch):
    monkeypatch.setattr(winograd, "_SLAB_BYTES", 1 << 20)
    check_against_numpy(((5, 16, 80, 81), 16, 1, *CASES[0][3:]), np.float32, AVX2, LAYOUTS[0])


def test_winograd_keeps_precision_and_confines_nan():
    *arrays, window, groups = sample(CASES[0], np.float32)
    rng = np.random.default_rng(0)
    x, _, _, grad = arrays = [rng.standard_normal(array.shape, np.float32) for array in arrays]
    x[0, 3, 4, 5] = grad[1, 2, 3, 4] = np.nan
    exact = results(*(array.astype(np.float64) for array in arrays), window, groups)
    for actual, expected in zip(results(*arrays, window, groups, AVX2), exact):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-6 * np.nanstd(expected))


def test_random_geometries():
    rng = np.random.default_rng(0)
    for _ in range(60):
        size, stride, padding, dilation = rng.integers(1, 5, (4, 2)) - [[0], [0], [1], [0]]
        pixels = np.maximum((size - 1) * dilation + 1 - 2 * padding, 1) + rng.integers(20, size=2)
        images, groups, channels, filters = rng.integers(1, [4, 4, 20, 20]).tolist()
        window = [tuple(part.tolist()) for part in (size, stride, padding, dilation)]
        case = (images, groups * channels, *pixels.tolist()), groups * filters, groups, *window
        check_against_numpy(case, np.float32, AVX2, LAYOUTS[rng.integers(len(LAYOUTS))])


def test_strides_that_divide_the_filter_with_few_channels():
    rng = np.random.default_rng(0)
    for _ in range(60):
        lags, stride, padding = rng.integers(1, 4, (3, 2)) * [[1], [1], [2]] - [[0], [0], [rng.integers(3)]]
        pixels = np.maximum(lags * stride - 2 * padding, 1) + rng.integers(rng.choice([2, 12]), size=2)
        images, channels, filters = rng.integers(1, [4, 8, 20]).tolist()
        window = [tuple(part.tolist()) for part in (lags * stride, stride, padding)]
        case = (images, channels, *pixels.tolist()), filters, 1, *window, (1, 1)
        check_against_numpy(case, np.float32, AVX2, LAYOUTS[rng.integers(len(LAYOUTS))])


# The images' shape, then the window.
DEPTHWISE = [
    ((2, 37, 61, 45), (3, 3), (1, 1), (1, 1), (1, 1)),
    ((3, 70, 57, 30), (3, 3), (2, 2), (1, 0), (1, 1)),
    ((9, 16, 7, 7), (7, 7), (1, 1), (3, 3), (1, 1)),
    ((1, 160, 40, 41), (5, 5), (2, 2), (2, 2), (1, 1)),
    ((2, 17, 2, 1), (3, 3), (1, 1), (9, 4), (1, 1)),
    ((2, 19, 1300), (31,), (1,), (15,), (1,)),
    ((2, 33, 1301), (3,), (2,), (40,), (4,)),
    ((1, 18, 19, 8, 9), (3, 2, 3), (2, 1, 3), (1, 0, 2), (1, 2, 1)),
    ((2, 20, 4, 5, 11), (3, 2, 3), (2, 1, 2), (1, 1, 0), (1, 2, 1)),
    ((2, 21, 700), (4,), (1,), (3,), (1,)),
    ((0, 16, 5, 5), (3, 3), (1, 1), (1, 1), (1, 1)),
]


def depthwise_case(shape, *window):
    return shape, shape[1], shape[1], *window


@pytest.mark.parametrize("case", DEPTHWISE, ids=str)
def test_depthwise(case):
    for layouts in LAYOUTS:
        check_against_numpy(depthwise_case(*case), np.float32, AVX2, layouts)


@pytest.mark.parametrize(("dtype", "target"), [(np.float32, AVX512), (np.float64, NEON)])
def test_depthwise_on_other_targets(dtype, target):
    for case in DEPTHWISE[1], DEPTHWISE[5]:
        for layouts in LAYOUTS:
            check_against_numpy(depthwise_case(*case), dtype, target, layouts)


def test_depthwise_in_random_geometries(monkeypatch):
    monkeypatch.setattr(units, "_BAND_PIXELS", 40)
    rng = np.random.default_rng(0)
    for _ in range(25):
        rank = rng.integers(1, 3)
        size, stride, padding, dilation = rng.integers([[1], [1], [0], [1]], [[5], [4], [6], [3]], (4, rank))
        pixels = np.maximum((size - 1) * dilation + 1 - 2 * padding, 1) + rng.integers(25, size=rank)
        window = [tuple(part.tolist()) for part in (size, stride, padding, dilation)]
        shape = *rng.integers([1, 16], [3, 40]).tolist(), *pixels.tolist()
        check_against_numpy(depthwise_case(shape, *window), np.float32, AVX2, LAYOUTS[rng.integers(len(LAYOUTS))])


@pytest.mark.parametrize("case", DEPTHWISE[:2], ids=str)
def test_depthwise_confines_nan(case):
    x, weight, bias, grad, *settings = sample(depthwise_case(*case), np.float32)
    x[0, 3, 0, -1] = x[1, 4, -1, 0] = grad[1, 20, 3, 4] = np.nan
    for arrange, layout in LAYOUTS[:2]:
        args = arrange(x), weight, bias, arrange(grad), *settings
        np.testing.assert_equal(results(*args, AVX2, layout), results(*args))


@pytest.mark.parametrize("stride", [1, 2])
def test_new_depthwise_shapes_make_no_new_code(stride, monkeypatch):
    monkeypatch.setattr(jit, "_kernels", {})
    counts = set()
    for shape in (2, 3, 12, 12), (1, 16, 1, 1), (9, 40, 133, 14):
        results(*sample(depthwise_case(shape, (3, 3), (stride, stride), (1, 1), (1, 1)), np.float32), AVX2)
        counts.add(jit.kernel_count())
    assert len(counts) == 1


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (4, 2, 2), (1, 1, 0), (1, 2, 0)])
def test_new_shapes_make_no_new_code(size, stride, padding, monkeypatch):
    monkeypatch.setattr(jit, "_kernels", {})
    counts = set()
    for shape in (2, 20, 12, 12), (1, 3, 5, 6), (9, 40, 33, 4), (1, 16, 1, 1):
        case = shape, 2 * shape[1], 1, (size, size), (stride, stride), (padding, padding), (1, 1)
        results(*sample(case, np.float32), AVX2)
        counts.add(jit.kernel_count())
    assert len(counts) == 1
