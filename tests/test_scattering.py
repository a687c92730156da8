"""Indexed writes in place, and the edge cases of array ops that random samples never try."""

import math

import pytest
import torch

import fluvial as flow
from tests.ops.checks import assert_same

WRITES = {
    "setitem": lambda x, index, source: x.__setitem__(index, source),
    "index_put_": lambda x, index, source: x.index_put_((index,), source, accumulate=True),
    "index_add_": lambda x, index, source: x.index_add_(0, index, source),
    "index_copy_": lambda x, index, source: x.index_copy_(0, index, source),
    "scatter_": lambda x, index, source: x.scatter_(0, index, source),
    "scatter_add_": lambda x, index, source: x.scatter_add_(0, index, source),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


@each_write
def test_a_bad_index_leaves_the_tensor_as_it_was(write):
    x = flow.zeros(3)
    with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
        write(x, flow.tensor([0, 3]), flow.ones(2))
    assert x.tolist() == [0, 0, 0]


@each_write
def test_a_tensor_can_be_its_own_source_and_index(write):
    x, expected = flow.tensor([1, 2, 0]), torch.tensor([1, 2, 0])
    write(x, x, x)
    write(expected, expected.clone(), expected.clone())
    assert_same(x, expected)


@each_write
def test_the_tape_learns_of_the_write(write):
    x, w = flow.ones(3), flow.ones(3, requires_grad=True)
    product = (x * w).sum()
    write(x, flow.tensor([0]), flow.zeros(1))
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        product.backward()
    with pytest.raises(RuntimeError, match="leaf"):
        write(w, flow.tensor([0]), flow.zeros(1))
    with pytest.raises(RuntimeError, match="share one place"):
        write(flow.zeros(1).expand(3), flow.tensor([0]), flow.zeros(1))


def test_scattered_products_have_every_derivative_at_zeros():
    def by_scatter(source):
        return flow.ones(2).scatter_reduce(0, flow.tensor([1, 0, 1, 1, 0]), source, "prod").sum()

    def by_hand(source):
        return source[0] * source[2] * source[3] + source[1] * source[4]

    source = flow.tensor([0.0, 3.0, 0.0, 5.0, 0.0])
    for _ in range(3):
        by_scatter, by_hand = flow.func.jacrev(by_scatter), flow.func.jacrev(by_hand)
        assert_same(by_scatter(source), by_hand(source))


def test_an_infinite_factor_spoils_no_other_products_gradient():
    source = flow.tensor([math.inf, 2.0, 3.0, 4.0], requires_grad=True)
    flow.ones(2).scatter_reduce(0, flow.tensor([0, 0, 1, 1]), source, "prod")[1].backward()
    assert source.grad[2:].tolist() == [4, 3]


def test_logcumsumexp_has_finite_gradients_after_masked_scores_and_huge_ones():
    x = flow.tensor([-math.inf, -math.inf, 0.0, 1000.0], requires_grad=True)
    x.logcumsumexp(0).backward(flow.ones(4))
    assert x.grad.tolist() == [0, 0, 1, 1]


def test_trapezoid_of_bytes_does_not_wrap_around():
    heights, places = flow.tensor([[200, 200], [3, 1]], dtype=flow.uint8)
    assert flow.trapezoid(heights, places).item() == -400


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("subscript", [[[0, 1], [1, 2]], [slice(None), 1], [None, 0], [..., [0, 2]]], ids=str)
def test_a_list_of_subscripts_stands_for_a_tuple(subscript):
    assert_same(flow.arange(9).view(3, 3)[subscript], torch.arange(9).view(3, 3)[subscript])


@pytest.mark.parametrize("name", ["scatter", "scatter_", "scatter_add", "scatter_add_"])
@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (0,)])
def test_an_empty_index_keeps_the_source_on_the_tape(name, shape):
    source = flow.ones(2, 3, requires_grad=True)
    result = getattr(flow.ones(2, 3), name)(0, flow.zeros(shape, dtype=flow.int64), source)
    assert result.tolist() == [[1, 1, 1]] * 2
    assert flow.autograd.grad(result.sum(), source)[0].tolist() == [[0, 0, 0]] * 2


@pytest.mark.parametrize("width", [7, 8, 29])
def test_indices_along_the_last_dimension_are_each_checked(width):
    generator = torch.Generator().manual_seed(0)
    theirs = torch.randn(3, width, generator=generator), torch.randint(width, (3, width), generator=generator)
    x, index = (flow.tensor(tensor.numpy()) for tensor in theirs)
    assert x.gather(1, index).tolist() == theirs[0].gather(1, theirs[1]).tolist()
    assert x.scatter_add(1, index, x).tolist() == theirs[0].scatter_add(1, theirs[1], theirs[0]).tolist()
    for column in range(width):
        for stray in -1, width:
            bad = index.clone()
            bad[1, column] = stray
            with pytest.raises(RuntimeError, match=f"gather: index {stray} is out of bounds"):
                x.gather(1, bad)
            with pytest.raises(RuntimeError, match=f"scatter_add: index {stray} is out of bounds"):
                x.scatter_add(1, bad, x)
