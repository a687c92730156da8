import functools

import numpy as np
import pytest

from fluvial.backends.llvm import jit, pool
from fluvial.backends.numpy.gemm import matmul
from fluvial.ir import dtypes
from fluvial.ir.target import AVX2, AVX512, NEON, SSE
from fluvial.kernels.gemm import plan_matmul
from tests.kernels.harness import run

VARIANTS = [(AVX2, "float32"), (AVX2, "float64"), (AVX512, "float32"), (NEON, "float32"), (SSE, "float64")]
each_variant = pytest.mark.parametrize(("target", "dtype"), VARIANTS, ids=str)
LAYOUTS = ["rows", "columns", "gaps", "same rows", "same columns"]


def matrices(rng, shape, dtype, layout="rows"):
    """Small integers, so that every order of summing gives the same bits."""
    *batch, rows, columns = shape

    def draw(*shape):
        return rng.integers(-4, 5, (*batch, *shape)).astype(dtype)

    match layout:
        case "rows":
            return draw(rows, columns)
        case "columns":
            return draw(columns, rows).mT
        case "gaps":
            return draw(rows, 2 * columns + 1)[..., 1::2]
        case "same rows":
            return np.broadcast_to(draw(1, columns), shape)
        case "same columns":
            return np.broadcast_to(draw(rows, 1), shape)


def multiply(plan, a, b, bias=None):
    out = np.full((*a.shape[:-1], b.shape[-1]), 99, a.dtype)
    if bias is None:
        return run(lambda out, a, b: plan(out, a, b, None), out, a, b)[0]
    return run(plan, out, a, b, bias)[0]


def check(target, *operands):
    actual = multiply(functools.partial(plan_matmul, target), *operands)
    layouts = [(x.shape, x.strides) for x in operands]
    np.testing.assert_array_equal(actual, multiply(matmul, *operands), err_msg=str(layouts))


@each_variant
def test_odd_sizes_and_strides(target, dtype):
    rng = np.random.default_rng(0)
    for _ in range(500):
        m, n, k = map(int, rng.choice([0, 1, 1, 2, 3, 4, 6, 7, 10, 16, 17, 31, 48, 64, 67, 130], 3))
        batch = [(), (), (3,), (2, 1, 3), (0,)][rng.integers(5)]
        layouts = rng.choice(LAYOUTS, 3, p=[0.35, 0.35, 0.1, 0.1, 0.1])
        operands = []
        for shape, layout in zip([(m, k), (k, n), (m, n)], layouts):
            stored = [size if rng.random() < 0.7 else 1 for size in batch]
            operands.append(np.broadcast_to(matrices(rng, (*stored, *shape), dtype, layout), (*batch, *shape)))
        check(target, *operands[: rng.integers(2, 4)])


@each_variant
@pytest.mark.parametrize(
    "sizes",
    [(301, 333, 601), (20, 21, 9001), (1, 2100, 530), (3, 1030, 700), (14, 300, 900), (2500, 3, 301), (1, 1, 140_001)],
    ids=str,
)
def test_products_of_many_tasks(target, dtype, sizes):
    rng, (m, n, k) = np.random.default_rng(0), sizes
    for a in LAYOUTS[:2]:
        for b in LAYOUTS[:2]:
            bias = matrices(rng, (m, n), dtype, "same rows" if a == b else "gaps")
            check(target, matrices(rng, (m, k), dtype, a), matrices(rng, (k, n), dtype, b), bias)


@pytest.mark.parametrize("shape", [(5001, 3, 3, 3), (3, 100, 70, 200), (3, 9, 9, 9000), (130, 40, 50, 1)], ids=str)
def test_large_batches(shape):
    rng, (items, m, n, k) = np.random.default_rng(0), shape
    check(AVX2, *(matrices(rng, (items, *sizes), "float32") for sizes in [(m, k), (k, n), (m, n)]))


@pytest.mark.parametrize("m", [1, 3, 7])
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_infinities_stay_in_their_row_and_column(m, layout):
    rng = np.random.default_rng(0)
    a, b = matrices(rng, (m, 67), "float32"), matrices(rng, (67, 19), "float32", layout)
    a[-1, -1] = b[-1, -1] = np.inf
    check(AVX2, a, b)


@pytest.mark.parametrize("sizes", [(1, 1), (1, 9), (7, 9)], ids=str)
def test_long_sums_stay_accurate(sizes):
    k = 1 << 20
    a, b = np.full((sizes[0], k), 0.1, np.float32), np.ones((k, sizes[1]), np.float32)
    np.testing.assert_allclose(multiply(functools.partial(plan_matmul, AVX2), a, b), 0.1 * k, rtol=1e-4)


def test_results_do_not_depend_on_the_thread_count():
    a, b = np.random.default_rng(0).standard_normal((2, 60, 5000), np.float32)
    results, threads = [], pool.get_num_threads()
    for count in 1, 3, threads:
        pool.set_num_threads(count)
        results.append(multiply(functools.partial(plan_matmul, AVX2), a, b.T).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("sizes", [(700, 1024, 600), (40, 70000, 48), (300, 300, 300)])
def test_results_do_not_depend_on_the_number_of_cores(sizes):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal(sizes[:2], np.float32), rng.standard_normal(sizes[1:], np.float32)
    results = [multiply(functools.partial(plan_matmul, AVX2._replace(cores=cores)), a, b) for cores in (1, 3, 64)]
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], a.astype(np.float64) @ b, atol=2e-2)


def test_new_shapes_make_no_new_code():
    check(AVX2, np.ones((1, 1), np.float32), np.ones((1, 1), np.float32))
    before = jit.kernel_count()
    check(AVX2, *(np.ones((2, *shape), np.float32) for shape in [(9, 70_000), (70_000, 20), (9, 20)]))
    assert jit.kernel_count() == before


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float16, dtypes.int16, dtypes.complex64], ids=repr)
def test_the_reference_sums_narrow_types_exactly(dtype):
    a, bias = np.ones((2, 4096), dtype._numpy), np.full((2, 2), 4096, dtype._numpy)
    assert multiply(matmul, a, a.T, bias).tolist() == [[8192, 8192]] * 2
