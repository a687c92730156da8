"""Sorting and searching where the op table's small samples do not reach: long rows, ties and extreme keys."""

import math

import numpy as np
import pytest
import torch

import fluvial as flow
from tests.ops.checks import assert_same, numpy_backend
from tests.ops.rows import share

DTYPES = "float32", "float64", "bfloat16", "int64", "int32", "uint8", "uint32", "uint64"


def awkward(dtype, *shape):
    """Many ties, the extremes of the dtype, and neighbours that differ only in their last bit."""
    rng, kind = np.random.default_rng(0), getattr(flow, dtype)._numpy
    if "float" in dtype:
        close = 1 + np.arange(9) * 2.0**-52
        pool = np.array([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40, *close, *rng.normal(size=200)])
    else:
        limits = np.iinfo(kind)
        pool = np.array([limits.min, limits.min + 1, limits.max, limits.max - 1, *range(100)], kind)
    return rng.choice(pool, shape).astype(kind)


def stable_order(array, dim, descending):
    return share(torch, array).sort(dim=dim, descending=descending, stable=True).indices


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_method_of_ranking_agrees_with_a_stable_sort(dtype, descending):
    array = awkward(dtype, 3, 9000)
    for rows, dim in (array, 1), (array.T, 0), (array[:, ::3], 1), (array.reshape(-1, 6), 1), (array[:, :40].T, 0):
        x, order, length = share(flow, rows), stable_order(rows, dim, descending), rows.shape[dim]
        assert_same(x.argsort(dim, descending), order)
        for k in {1, 5, min(33, length), length // 2}:
            assert_same(x.topk(k, dim, largest=descending).indices, order.narrow(dim, 0, k))
            if not descending:
                assert_same(x.kthvalue(length + 1 - k, dim).indices, order.select(dim, -k))


def test_topk_of_a_row_in_which_every_element_is_a_new_leader():
    assert flow.arange(20_000.0).topk(64).indices.tolist() == list(range(19_999, 19_935, -1))


def test_a_new_shape_needs_no_new_kernel():
    flow.randn(4, 5).topk(2), flow.searchsorted(flow.arange(3.0), flow.randn(2))
    x, y, edges = flow.randn(3, 700), flow.randn(5000), flow.arange(90.0)
    before = flow.compiler.kernel_count()
    x.topk(300), x.topk(1), flow.searchsorted(edges, y)
    assert flow.compiler.kernel_count() == before


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_of_many_values(side):
    rng = np.random.default_rng(0)
    sequences, values = np.sort(rng.integers(0, 500, (3, 1001))), rng.integers(-5, 505, (3, 5000))
    expected = [np.searchsorted(*pair, side=side).tolist() for pair in zip(sequences, values)]
    assert flow.searchsorted(flow.tensor(sequences), flow.tensor(values), side=side).tolist() == expected
    with numpy_backend():
        assert flow.searchsorted(flow.tensor(sequences), flow.tensor(values), side=side).tolist() == expected


def test_numbers_outside_the_dtype_do_not_wrap_around():
    pixels = flow.tensor([0, 44, 255], dtype=flow.uint8)
    assert flow.isin(pixels, 300).tolist() == [False] * 3
    assert flow.searchsorted(pixels, 300).item() == 3


def test_isin_finds_infinity_among_nans():
    tests = flow.tensor([math.nan, math.nan, math.inf, math.nan, 1])
    assert flow.isin(flow.tensor([1, math.inf, math.nan, 2]), tests).tolist() == [True, True, False, False]


def test_unique_keeps_each_nan():
    values, counts = flow.tensor([math.nan, 1, math.nan, 1]).unique(return_counts=True)
    assert values.isnan().tolist() == [False, True, True] and counts.tolist() == [2, 1, 1]


@pytest.mark.parametrize("library", [torch, flow])
def test_gradients_of_ops_that_read_values(library):
    x = library.tensor([1.0, -2.0, 3.0], requires_grad=True)
    (slope,) = library.autograd.grad(x.masked_select(x > 0).pow(3).sum(), x, create_graph=True)
    assert slope.tolist() == [3, 0, 27] and library.autograd.grad(slope.sum(), x)[0].tolist() == [6, 0, 18]
    counts = library.tensor([2, 0, 3])
    assert library.autograd.grad(x.repeat_interleave(counts).sum(), x)[0].tolist() == [2, 0, 3]
    assert library.repeat_interleave(counts).tolist() == [0, 0, 2, 2, 2]


def test_ops_that_read_values_see_what_a_compiled_function_has_pending():
    def distinct(x):
        return (x // 2).unique(), (x - 1).nonzero(), (x + 1).bincount()

    for values in [1, 5, 4], [0, 0, 1]:
        assert_same(flow.compile(distinct)(flow.tensor(values)), distinct(torch.tensor(values)))


def test_histogram_counts_agree_with_its_own_edges():
    x = flow.arange(101) / 100
    counts, edges = flow.histogram(x, 10)
    assert counts.tolist() == np.histogram(x.numpy(), edges.numpy())[0].tolist()


def test_counts_stay_exact_in_sixteen_bits():
    assert flow.histc(flow.ones(1024, dtype=flow.bfloat16), 1).item() == 1024


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_short_rows_agree_with_a_stable_sort(dtype, descending):
    for length in 1, 5, 15, 16, 17, 64, 100, 500:
        array = awkward(dtype, 2, length)
        for rows, dim in (array, 1), (array.T.copy(), 0):
            x, order = share(flow, rows), stable_order(rows, dim, descending)
            assert_same(x.argsort(dim, descending), order)
            assert_same(x.topk(length // 3, dim, largest=descending).indices, order.narrow(dim, 0, length // 3))
            if not descending:
                assert_same(x.kthvalue(length // 2 + 1, dim).indices, order.select(dim, length // 2))
