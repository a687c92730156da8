"""`as_strided`, and the methods that change a tensor's own shape."""

import numpy as np
import pytest
import torch

import fluvial as flow
from tests.ops.checks import assert_same, assert_same_strides, gradients
from tests.ops.rows import Given, call

MODES = {"eager": lambda f: f, "compiled": flow.compile, "static": lambda f: flow.compile(f, static=True)}
each_mode = pytest.mark.parametrize("mode", MODES)


@each_mode
def test_as_strided_counts_from_the_start_of_the_storage(mode):
    peek = MODES[mode](lambda x: (x.as_strided((2,), (3,), 1) + 0, x.as_strided((3,), (1,)) + 0))
    whole = flow.arange(9.0)
    for start in 2, 5, 2:
        for part in whole[start : start + 2], whole[start : start + 2].detach():
            assert [x.tolist() for x in peek(part)] == [[1, 4], [start, start + 1, start + 2]]
    with pytest.raises(RuntimeError, match="reaches outside"):
        peek(flow.zeros(2))


@pytest.mark.parametrize("memory", ["transposed", "strided", "expanded"])
def test_as_strided_follows_memory(memory):
    def outcome(library):
        (given,) = call(Given((3, 2)).laid(memory)).tensors(library, "float64", requires_grad=True)
        result = given.as_strided((2,), (2 if memory == "strided" else 1,)).sin()
        return result, gradients(library, result, [given], order=2)

    assert_same(outcome(flow), outcome(torch))


def test_as_strided_scatter_sends_no_gradient_to_what_it_replaces():
    given, src = flow.ones(4, requires_grad=True), flow.ones(2, requires_grad=True)
    given.as_strided_scatter(src, (2,), (2,), 1).backward(flow.arange(4.0))
    assert given.grad.tolist() == [0, 0, 2, 0] and src.grad.tolist() == [1, 3]


def test_elements_beyond_a_view_send_their_gradient_to_its_base():
    x = flow.arange(6.0, requires_grad=True)
    x[::2].as_strided((2, 3), (1, 1), 1).sum().backward()
    assert x.grad.tolist() == [0, 1, 2, 2, 1, 0]


def test_elements_that_share_memory_share_its_gradient():
    x = flow.ones(2).expand(3, 2).detach().requires_grad_()
    (x.as_strided((2,), (1,)) * flow.tensor([3.0, 6.0])).sum().backward()
    assert x.grad.tolist() == [[1, 2]] * 3


def test_a_batch_cannot_reach_into_other_members():
    with pytest.raises(RuntimeError, match="reaches outside"):
        flow.vmap(lambda row: row.as_strided((4,), (1,)))(flow.zeros(2, 3))


def test_as_strided_of_a_batch_steps_through_each_members_own_strides():
    columns = flow.vmap(lambda x: x.as_strided((2,), (4,)), in_dims=1)(flow.arange(6).view(3, 2))
    assert columns.tolist() == [[0, 4], [1, 5]]


def test_a_differentiated_write_through_gaps_is_refused_rather_than_misplaced():
    gappy, w = flow.zeros(6)[::2].detach(), flow.ones(2, requires_grad=True)
    gappy.as_strided((2,), (4,)).copy_(w)
    with pytest.raises(RuntimeError, match="Clone it first"):
        gappy.sum().backward()


REBINDINGS = [
    ("squeeze_",),
    ("unsqueeze_", 1),
    ("transpose_", 0, 2),
    ("swapaxes_", 0, 2),
    ("swapdims_", 0, 2),
    ("as_strided_", (2, 2), (1, 2)),
]


@each_mode
@pytest.mark.parametrize("name, args", [(name, args) for name, *args in REBINDINGS], ids=str)
@pytest.mark.parametrize("is_view", [False, True])
def test_in_place_views_keep_their_history_and_their_base(name, args, is_view, mode):
    def function(x):
        base = x.exp() + 1
        y = base[1] if is_view else base
        assert getattr(y, name)(*args) is y
        return y.mul_(2), base

    def outcome(library, function):
        x = library.linspace(0, 1, 12).view(2, 3, 1, 2).clone().requires_grad_()
        y, base = function(x)
        return y, base, library.autograd.grad(y.sin().sum() + base.cos().sum(), x)

    compiled, expected = MODES[mode](function), outcome(torch, function)
    for _ in range(2):
        assert_same(got := outcome(flow, compiled), expected)
        assert_same_strides(got[:2], expected[:2])


@each_mode
def test_a_compiled_function_reshapes_its_callers_tensor_every_time(mode):
    widen = MODES[mode](lambda x: x.unsqueeze_(0) + 1)
    for _ in range(3):
        x = flow.zeros(2)
        assert widen(x).shape == x.shape == (1, 2)


def test_a_leaf_changes_shape_only_outside_the_tape():
    leaf = flow.ones(2, 3, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        leaf.t_()
    doubled = leaf * 2
    with flow.no_grad():
        doubled.t_()
    (doubled * flow.tensor([1.0, 2.0])).sum().backward()
    assert leaf.grad.tolist() == [[2, 2, 2], [4, 4, 4]]
    leaf.grad = None
    with flow.no_grad():
        leaf.t_()
    leaf.sum().backward()
    assert leaf.is_leaf and leaf.grad.shape == (3, 2)


@pytest.mark.parametrize("library", [torch, flow])
def test_resize_keeps_what_is_in_memory(library):
    x = library.arange(6).view(2, 3).t()
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    assert x.resize_(0).resize_((5,)).tolist() == [0, 1, 2, 3, 4]
    assert x[2:].resize_(2, 50)[0, :4].tolist() == [2, 3, 4, 5]
    assert x.resize_as_(library.zeros(1, 3)).tolist() == [[0, 1, 2]]
    assert x.resize_(2, 3, 4, 5, memory_format=library.channels_last).stride() == (60, 1, 15, 3)
    assert library.empty(2, device="meta").resize_(3, 4).shape == (3, 4)


@pytest.mark.parametrize(
    "tensor, size",
    [
        (lambda: flow.ones(2, requires_grad=True), 3),
        (lambda: flow.from_numpy(np.ones(2)), 3),
        (lambda: flow.ones(2), -1),
        (lambda: flow.ones(2), 2**62),
    ],
)
def test_resize_refuses(tensor, size):
    with pytest.raises(RuntimeError, match="^resize_: "):
        tensor().resize_(size)


def test_broadcast_shapes():
    assert flow.broadcast_shapes((2, 1), 3, ()) == flow.Size([2, 3])
    for bad in [(2,), (3,)], [(-1,)]:
        with pytest.raises(RuntimeError, match="^broadcast_shapes: "):
            flow.broadcast_shapes(*bad)


def test_the_base_of_a_view_is_the_tensor_that_it_was_first_made_from():
    def bases(library):
        x = library.ones(2, 3, requires_grad=True)
        made = x, x[0], x.T[1:].unsqueeze(0), x.reshape(-1), x + 1, x.detach(), x[0].detach(), x.contiguous()
        return [None if tensor._base is None else tensor._base is x for tensor in made]

    assert bases(flow) == bases(torch)
