"""Sharing memory with NumPy."""

import gc

import numpy as np
import pytest

import fluvial as flow
from fluvial.ir import dtypes

ARRAYS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "sliced": lambda a: a[1:, ::2],
    "column": lambda a: a[:, 1],
    "0-d": lambda a: a[1, 1, ...],
}


@pytest.mark.parametrize("view", ARRAYS.values(), ids=ARRAYS)
@pytest.mark.parametrize("share", [flow.from_numpy, flow.as_tensor])
def test_writes_go_both_ways(view, share):
    base, expected = np.zeros((3, 4), np.float32), np.zeros((3, 4), np.float32)
    tensor = share(view(base))
    view(base)[...] = 1
    tensor += 1
    tensor.numpy()[...] *= 3
    view(expected)[...] = 6
    np.testing.assert_array_equal(base, expected)
    assert tensor.data_ptr() == view(base).ctypes.data


@pytest.mark.parametrize("dtype", dtypes.BY_NAME.values(), ids=str)
def test_every_dtype_makes_the_round_trip(dtype):
    array = np.arange(3).astype(dtype._numpy)
    tensor = flow.from_numpy(array)
    assert tensor.dtype is flow.tensor(array).dtype is dtype
    assert np.asarray(tensor).dtype == array.dtype and np.shares_memory(np.asarray(tensor), array)
    assert tensor.clone().tolist() == array.tolist()


def test_tensor_copies_whatever_the_strides_and_byte_order():
    for array in np.arange(4.0), np.arange(4.0)[::-1], np.arange(4.0).astype(">f8"), np.broadcast_to(1.0, 4):
        tensor = flow.tensor(array)
        assert tensor.tolist() == array.tolist() and not np.shares_memory(tensor.numpy(), array)


def test_memory_outlives_its_first_owner():
    array = (flow.ones(100_000) * 2).numpy()
    gc.collect()
    for _ in range(3):
        flow.zeros(100_000)
    assert (array == 2).all()


def test_misaligned_memory_is_computed_on():
    array = np.zeros(4 * 37 + 1, np.uint8)[1:].view(np.float32)
    array[:] = np.arange(37)
    tensor = flow.from_numpy(array)
    assert tensor.mul_(2).sum().item() == 36 * 37
    assert (tensor @ tensor).item() == array @ array


def test_two_tensors_on_one_array_overlap_safely():
    array = np.arange(40.0)
    flow.from_numpy(array[1:]).add_(flow.from_numpy(array[:-1]))
    np.testing.assert_array_equal(array[1:], 2 * np.arange(39) + 1)


def test_read_only_memory_is_never_written():
    array = np.frombuffer(bytes(8), np.float32)
    with pytest.raises(RuntimeError, match="read-only"):
        flow.from_numpy(array).add_(1)
    assert (flow.from_numpy(array) + 1).tolist() == [1, 1]


@pytest.mark.parametrize(
    "array, kind",
    [
        (np.arange(3)[::-1], ValueError),
        (np.zeros(2, ">f4"), ValueError),
        (np.array(["a"]), TypeError),
        ([1], TypeError),
    ],
)
def test_what_cannot_be_shared_is_refused(array, kind):
    with pytest.raises(kind, match="from_numpy"):
        flow.from_numpy(array)


def test_a_tracked_tensor_must_be_detached_first():
    x = flow.ones(1, requires_grad=True)
    with pytest.raises(RuntimeError, match="detach"):
        x.numpy()
    assert x.numpy(force=True) == x.detach().numpy() == 1


def test_numpy_numbers_and_arrays_as_operands():
    x = flow.ones(2)
    for result in np.float64(2) * x, x * np.int64(2), x + np.True_:
        assert result.dtype is flow.float32 and result.tolist() == [2, 2]
    result = x * np.array([2.0, 3.0])
    assert result.dtype is flow.float64 and result.tolist() == [2, 3]


def test_views_report_their_bases_storage():
    x = flow.zeros(3, 4)
    storage = x[1:].untyped_storage()
    assert (storage.data_ptr(), storage.nbytes()) == (x.data_ptr(), 48)
    assert x[1:].data_ptr() == x.data_ptr() + 16
