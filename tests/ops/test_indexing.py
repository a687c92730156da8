"""Reading and assigning with every form of subscript, against PyTorch."""

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.core import trees
from tests.ops.checks import aliasing, assert_same, assert_same_strides, gradients

pytestmark = pytest.mark.filterwarnings("ignore")
SHAPE = 3, 4, 5
s_ = np.s_


class T:
    """A tensor in a subscript."""

    def __init__(self, values, dtype=None):
        self.array = np.array(values, dtype)

    def __repr__(self):
        return f"T({self.array.tolist()})"


ROWS, PLANE = T([True, False, True]), T(np.arange(12).reshape(3, 4) % 3 == 0)
VIEWS = [
    1, -1, (), ..., None, s_[:], s_[1:], s_[-9:9], s_[2:1], s_[::2], s_[1::7], s_[0, 1, 2], s_[..., -1],
    s_[0, ..., 0, 0],
    s_[None, 1, None, :2, ..., None], s_[:, 1:3, ::3], np.int64(1), T(1), s_[T(2, np.int32), 1:], s_[T(1) : T(3)],
]  # fmt: skip
GATHERS = [
    [2, 0], [], range(2), np.array([[0], [-1]]), T([2, 0]), T([-1], np.int32), T([], np.int64), s_[:, [3, 1]],
    s_[[0, 2], [1, 3]], s_[[0, 2], :, [1, 3]], s_[T([[0], [2]]), T([1, 3]), 2], s_[1, :, [0, 4]], s_[..., [1], None],
    s_[None, [1, 2], None, [0, 1]], s_[:, (0, 1)], s_[[0], ..., [1], [2]], s_[[T(0), T(2)], :], ROWS, PLANE,
    [True, False, True], s_[ROWS, 1:], s_[ROWS, [0, 3]], s_[:, :, T([False] * 5)], s_[PLANE, T(1)],
    s_[..., T(np.eye(4, 5, dtype=bool))], True, False, s_[0, True], T(True), s_[True, [0, 1]],
]  # fmt: skip
BAD = [
    3, -4, s_[0, 0, 0, 0], s_[::0], s_[::-1], s_[1.5:], 1.5, [3], [-4], T([0.0]), s_[[0, 1], [0, 1, 2]],
    T([True, False]), s_[:, PLANE], s_[:, [4]],
]  # fmt: skip


def made(subscript, library):
    def leaf(item):
        if isinstance(item, slice):
            return slice(*map(leaf, (item.start, item.stop, item.step)))
        return library.tensor(item.array) if isinstance(item, T) else item

    return trees.map_leaves(leaf, subscript)


def counting(library, shape, start=0, **options):
    return library.tensor(np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape), **options)


@pytest.mark.parametrize("subscript", [*VIEWS, *GATHERS, T([1, 0, 1], np.uint8)], ids=str)
def test_reading(subscript):
    def read(library):
        x = counting(library, SHAPE, requires_grad=True)
        result = x[made(subscript, library)]
        return result, gradients(library, result, [x]), aliasing(result, [x])

    got, expected = read(flow), read(torch)
    assert_same(got, expected)
    if any(subscript is view for view in VIEWS):
        assert_same_strides(got[0], expected[0])


@pytest.mark.parametrize("subscript", VIEWS + GATHERS, ids=str)
@pytest.mark.parametrize("value", ["number", "whole", "row", "padded", "added"])
def test_assignment(subscript, value):
    def assign(library):
        x, index = counting(library, SHAPE, requires_grad=True), made(subscript, library)
        shape = tuple(x[index].shape)
        shape = {"row": shape[-1:], "padded": (1, *shape)}.get(value, shape)
        source, result = counting(library, shape, 100, requires_grad=True), x * 1
        if value == "added":
            result[index] += source
        else:
            result[index] = -1 if value == "number" else source
        # PyTorch cannot differentiate every padded assignment.
        return result, () if value == "padded" else gradients(library, result, [x, source])

    assert_same(assign(flow), assign(torch))


@pytest.mark.parametrize("subscript", BAD, ids=str)
def test_bad_subscripts_raise_and_write_nothing(subscript):
    with pytest.raises(Exception) as expected:
        counting(torch, SHAPE)[made(subscript, torch)]
    kind = expected.type
    x = counting(flow, SHAPE)
    with pytest.raises(kind):
        x[made(subscript, flow)]
    with pytest.raises(kind):
        x[made(subscript, flow)] = 0
    assert flow.equal(x, counting(flow, SHAPE))


@pytest.mark.parametrize("subscript", [0, [0, 1], ROWS], ids=str)
def test_values_that_do_not_fit_are_refused(subscript):
    x, index = flow.zeros(SHAPE, dtype=flow.int8), made(subscript, flow)
    with pytest.raises(RuntimeError, match="setitem"):
        x[index] = flow.ones(7, dtype=flow.int8)
    with pytest.raises(RuntimeError, match="overflow"):
        x[index] = 300
    with pytest.raises(TypeError):
        x[index] = "1"
    assert not x.any()


def test_a_float_too_large_for_the_dtype_is_stored_as_infinity():
    x = flow.zeros(2, dtype=flow.float16)
    x[x == 0] = -1e9
    assert x.isinf().all()


def test_assignment_from_an_overlapping_view():
    x = flow.arange(5)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3]
    x[[4, 3, 2, 1, 0]] = x
    assert x.tolist() == [3, 2, 1, 0, 0]


def test_repeated_indices_add_up_in_the_gradient():
    x = flow.ones(3, requires_grad=True)
    x[[0, 0, 2]].sum().backward()
    assert x.grad.tolist() == [2, 0, 1]
