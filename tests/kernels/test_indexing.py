import numpy as np
import pytest
import torch

from fluvial.backends.numpy import indexing as reference
from fluvial.ir import dtypes
from fluvial.ir.target import AVX2, AVX512
from fluvial.kernels.indexing import is_native, plan_gather, plan_scatter
from tests.kernels.harness import run

# The index's shape, `dim`, the size that it addresses, and the dims along which the index is broadcast.
CASES = [
    ((5,), 0, 3, ()),
    ((40_000,), 0, 100, ()),
    ((9,), 0, 4, (0,)),
    ((37, 1), 1, 10, ()),
    ((7, 37), 0, 5, (1,)),
    ((700, 131), 0, 50, (1,)),
    ((2, 20_001), 0, 3, (1,)),
    ((90, 700), 0, 11, ()),
    ((700, 90), 1, 11, ()),
    ((6, 70), 1, 9, (0,)),
    ((3, 4, 5, 6), 1, 7, (0, 2, 3)),
    ((3, 4, 1, 6, 2), 3, 2, (1,)),
    ((50, 30, 4, 9), 2, 6, ()),
    ((0, 3), 0, 0, ()),
    ((3, 0, 2), 2, 4, ()),
]


def shuffled(rng, array):
    """The same values, with the dims in a random order in memory and perhaps gaps between elements."""
    order, gap = rng.permutation(array.ndim), rng.integers(1, 3)
    return np.repeat(array.transpose(order), gap, -1).copy()[..., ::gap].transpose(np.argsort(order))


def operands(case, dtype, is_dense=True):
    shape, dim, bound, broadcast = case
    rng = np.random.default_rng(0)
    index = rng.integers(max(bound, 1), size=[1 if axis in broadcast else size for axis, size in enumerate(shape)])
    listed = (rng.random(shape) * 100).astype(dtype)
    addressed = (rng.random(shape[:dim] + (bound,) + shape[dim + 1 :]) * 100).astype(dtype)
    if not is_dense:
        listed, addressed, index = (shuffled(rng, array) for array in (listed, addressed, index))
    return listed, addressed, np.broadcast_to(index, shape), dim


def gathered(plan, listed, addressed, index, dim, *target):
    return run(lambda *arrays: plan(*target, *arrays, dim, IndexError), listed, addressed, index)[0]


def scattered(plan, listed, addressed, index, dim, accumulate, *target):
    return run(lambda *arrays: plan(*target, *arrays, dim, accumulate, IndexError), addressed, index, listed)[0]


def check_against_numpy(args, target):
    np.testing.assert_array_equal(gathered(plan_gather, *args, target), gathered(reference.gather, *args))
    for accumulate in (False, True):
        if is_native(dtypes.of_numpy(args[0].dtype), accumulate):
            expected = scattered(reference.scatter, *args, accumulate)
            np.testing.assert_array_equal(scattered(plan_scatter, *args, accumulate, target), expected)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_numpy_matches_pytorch(case):
    *arrays, dim = args = operands(case, np.float64, is_dense=False)
    listed, addressed, index = (torch.tensor(array.copy()) for array in arrays)
    np.testing.assert_array_equal(gathered(reference.gather, *args), addressed.gather(dim, index))
    np.testing.assert_array_equal(scattered(reference.scatter, *args, False), addressed.scatter(dim, index, listed))
    np.testing.assert_allclose(scattered(reference.scatter, *args, True), addressed.scatter_add(dim, index, listed))


@pytest.mark.parametrize("is_dense", [True, False])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_kernels_match_numpy(case, is_dense):
    check_against_numpy(operands(case, np.float32, is_dense), AVX2)


@pytest.mark.parametrize("dtype", [dtype for dtype in dtypes.BY_NAME.values() if is_native(dtype, False)], ids=repr)
def test_every_native_dtype(dtype):
    check_against_numpy(operands(((7, 77), 0, 5, (1,)), dtype._numpy), AVX512)


def test_a_broadcast_source_counts_indices():
    ones, index = np.broadcast_to(1, (5,)), np.array([2, 0, 2, 2, 3])
    assert scattered(plan_scatter, ones, np.zeros(4, int), index, 0, True, AVX2).tolist() == [1, 0, 3, 1]


def test_half_precision_accumulates_in_float32():
    ones = np.ones(1000, dtypes.bfloat16._numpy)
    assert scattered(reference.scatter, ones, np.zeros(1, ones.dtype), np.zeros(1000, int), 0, True)[0] == 1000


@pytest.mark.parametrize("stray", [-1, 4, 2**62])
@pytest.mark.parametrize("columns", [1, 40])
def test_an_index_out_of_range_raises(stray, columns):
    index = np.broadcast_to(np.array([[0], [stray], [3]]), (3, columns))
    args = np.zeros((3, columns), np.float32), np.zeros((4, columns), np.float32), index, 0
    for attempt in (
        lambda: gathered(plan_gather, *args, AVX2),
        lambda: gathered(reference.gather, *args),
        lambda: scattered(plan_scatter, *args, True, AVX2),
        lambda: scattered(reference.scatter, *args, False),
    ):
        with pytest.raises(IndexError, match=str(stray)):
            attempt()
