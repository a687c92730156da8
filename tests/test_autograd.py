import gc
import threading
import weakref

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.autograd import grad
from fluvial.core import dispatch
from fluvial.core.primitive import Primitive
from fluvial.nn import functional as F


def leaf(values):
    return flow.tensor(values, dtype=flow.float64, requires_grad=True)


def close(tensor, values):
    np.testing.assert_allclose(tensor.detach().numpy(), values, rtol=1e-9, atol=1e-12)


def test_derivatives_of_any_order():
    x = leaf(0.7)
    y = (2 * x).sin()
    for order in range(1, 6):
        (y,) = grad(y, x, create_graph=True)
        close(y, 2**order * np.sin(1.4 + order * np.pi / 2))


def test_backward_accumulates_and_grad_does_not():
    x = leaf([1.0, 2.0])
    (x * x).sum().backward()
    (3 * x).sum().backward()
    close(grad((x**3).sum(), x)[0], [3, 12])
    close(x.grad, [5, 7])


def test_stored_gradients_share_no_memory_with_each_other_or_the_seed():
    a, b, seed = leaf([1.0]), leaf([1.0]), flow.ones(1, dtype=flow.float64)
    (a + b).backward(seed)
    a.grad.mul_(5)
    b.grad.mul_(7)
    assert (a.grad.item(), b.grad.item(), seed.item()) == (5, 7, 1)


def test_a_stored_gradient_has_its_leafs_strides():
    x = flow.ones(2, 3).t().requires_grad_()
    x.sum().backward()
    assert x.grad.stride() == x.stride()


def test_backward_with_inputs_reaches_only_those():
    a, b = leaf(2.0), leaf(3.0)
    product = a * b
    (product * 5).backward(inputs=[a, product])
    assert (a.grad.item(), b.grad, product.grad.item()) == (15, None, 5)


@pytest.mark.parametrize("function", [flow.exp, flow.nn.functional.gelu, flow.compile(flow.exp)])
def test_a_second_backward_needs_retain_graph(function):
    x = leaf([1.0])
    y = function(x).sum()
    first = grad(y, x, retain_graph=True)
    assert flow.equal(grad(y, x)[0], first[0])
    for create_graph in False, True:
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            grad(y, x, create_graph=create_graph)


def test_unused_inputs():
    x, unused = leaf([1.0]), leaf([1.0])
    with pytest.raises(RuntimeError, match="allow_unused"):
        grad(x.sum(), (x, unused))
    assert grad(x.sum(), (x, unused), allow_unused=True)[1] is None
    close(grad(x.sum(), (x, unused), materialize_grads=True)[1], [0])


def test_batched_gradients_make_as_many_calls_for_any_batch(monkeypatch):
    x = leaf(np.ones((3, 4)))
    y = x.exp().sum(1)

    def count_calls(batch):
        calls = []
        with monkeypatch.context() as patch:
            patch.setattr(Primitive, "__call__", lambda *a, **k: calls.append(1) or dispatch.apply(*a, **k))
            seeds = flow.ones(batch, 3, dtype=flow.float64)
            (found,) = grad(y, x, seeds, is_grads_batched=True, create_graph=True)
        close(found, np.full((batch, 3, 4), np.e))
        return len(calls)

    count_calls(2), count_calls(200)
    assert count_calls(2) == count_calls(200) > 0


def test_batched_gradients_of_several_outputs_with_an_unused_input():
    x, unused, rows = leaf([1.0, 2.0]), leaf(0.0), flow.eye(2, dtype=flow.float64)
    found = grad((x * x, 3 * x), (x, unused), (rows, rows), allow_unused=True, is_grads_batched=True)
    close(found[0], [[5, 0], [0, 7]])
    assert found[1] is None
    with pytest.raises(ValueError, match="one size"):
        grad((x * x, 3 * x), x, (rows, rows[:1]), is_grads_batched=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: (x * 2).backward(),
        lambda x: (x * 2).backward(flow.ones(3)),
        lambda x: x.detach().sum().backward(),
        lambda x: grad(x.sum(), x.detach()),
        lambda x: x.add_(1),
        lambda x: x[0].zero_(),
        lambda x: x.numpy(),
        lambda x: x.long().requires_grad_(),
        lambda x: (x * 2).requires_grad_(False),
        lambda x: setattr(x, "grad", flow.ones(3)),
    ],
)
def test_misuse_raises(call):
    with pytest.raises(RuntimeError):
        call(leaf([1.0, 2.0]))


@pytest.mark.parametrize("wrap", [lambda f: f, flow.compile, lambda f: flow.compile(f, static=True)])
def test_writing_to_a_saved_tensor_is_an_error_and_to_any_other_is_not(wrap):
    saves_input, saves_output = wrap(lambda x: x.sin()), wrap(lambda x: (x * 2).exp() + 1)
    for _ in range(2):
        x = leaf([1.0])
        h = x * 1
        y = saves_input(h)
        h.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
        h = x * 1
        y = saves_output(h)
        h.add_(1)
        y.add_(1)
        close(grad(y.sum(), x)[0], [2 * np.exp(2)])


def test_rebinding_a_saved_tensor_leaves_the_gradient_alone():
    x, w = leaf([1.0]), flow.tensor([3.0], dtype=flow.float64)
    y = x * w
    w.data = flow.zeros(1000)
    close(grad(y, x)[0], [3])


def test_hooks_see_and_replace_gradients():
    x, seen = leaf([1.0]), []
    h = x * 2
    h.retain_grad()
    h.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: seen.append(g.item()))
    x.register_hook(lambda g: g * 0).remove()
    (h * 3).sum().backward()
    assert seen == [60] and x.grad.item() == 60 and h.grad is not None


def test_grad_modes_nest_decorate_and_belong_to_one_thread():
    x, seen = leaf(1.0), []

    @flow.no_grad()
    def generate():
        yield (x * 2).requires_grad

    with flow.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        with flow.enable_grad():
            seen += next(generate()), (x * 2).requires_grad
        seen.append((x * 2).requires_grad)
    assert seen == [True, False, True, False] and flow.is_grad_enabled()


def test_a_very_deep_graph_is_differentiated_and_freed():
    x = y = leaf(1.0)
    for _ in range(100_000):
        y = y + 1
    close(grad(y, x)[0], 1)
    node = weakref.ref(y.grad_fn)
    del y
    assert node() is None


@pytest.mark.parametrize("wrap", [lambda f: f, flow.compile, lambda f: flow.compile(f, static=True)])
def test_graphs_are_freed_without_the_cycle_collector(wrap):
    function = wrap(lambda x: flow.nn.functional.gelu(x.exp()).split(1)[0].softmax(0))
    gc.disable()
    try:
        for _ in range(2):
            x = leaf([1.0, 2.0])
            y = function(x)
            (g,) = grad(y.sum(), x, create_graph=True)
            watched = [weakref.ref(thing) for thing in (x._storage, y._storage, y.grad_fn, g.grad_fn)]
            del x, y, g
            assert [thing() for thing in watched] == [None] * 4
    finally:
        gc.enable()


@pytest.mark.parametrize("through", ["view", "base"])
def test_views_follow_a_base_that_is_reshaped_in_place(through):
    def gradient(library):
        x = library.arange(6.0).view(2, 3).requires_grad_()
        base = x * 1
        row = base[0]
        base.t_()
        (row if through == "view" else base[1]).mul_(x[1, 1])
        (base.square().sum() + row.exp().sum()).backward()
        return x.grad.flatten().tolist()

    assert gradient(flow) == pytest.approx(gradient(torch))


@pytest.mark.parametrize("is_view", [False, True])
def test_a_static_function_reshapes_its_argument_in_place(is_view):
    reshape = flow.compile(lambda x: x.unsqueeze_(0).sum(), static=True)
    for _ in range(2):
        x = flow.ones(2, 3)[0] if is_view else flow.ones(3)
        assert reshape(x) == 3 and x.shape == (1, 3)


@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_the_result_of_a_half_power_may_be_written_to(exponent):
    x = leaf([4.0])
    (x**exponent).add_(1).backward()
    assert x.grad.item() == exponent * 4 ** (exponent - 1)


def test_a_fused_op_reads_a_setting_that_is_a_tensor_on_every_call():
    x, target = flow.tensor([[1.0, 2.0]], requires_grad=True), flow.tensor([0])
    for smoothing in 0.5, 0.25, 0.5, 0, 0.75:
        got, expected = (F.cross_entropy(x * 2, target, label_smoothing=s) for s in (flow.tensor(smoothing), smoothing))
        flow.testing.assert_close((got, grad(got, x)), (expected, grad(expected, x)))
