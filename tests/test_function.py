"""Custom functions, saved-tensor hooks and anomaly detection."""

import gc
import itertools
import weakref

import numpy as np
import pytest

import fluvial as flow
from fluvial.autograd import Function, grad
from fluvial.autograd.function import once_differentiable
from fluvial.autograd.graph import saved_tensors_hooks
from tests.test_func import TRANSFORMS, assert_same, sample


class OldStyle(Function):
    """`scale * x * exp(w)`, and which elements are positive."""

    @staticmethod
    def forward(ctx, x, scale, w):
        y = scale * x * w.exp()
        ctx.save_for_backward(w, y)
        ctx.save_for_forward(w, y)
        ctx.scale = scale
        return y, "label", y > 0

    @staticmethod
    def backward(ctx, g, _label, _positive):
        w, y = ctx.saved_tensors
        return g * ctx.scale * w.exp(), None, g * y

    @staticmethod
    def jvp(ctx, dx, _scale, dw):
        w, y = ctx.saved_tensors
        return dx * ctx.scale * w.exp() + dw * y, None, None


class NewStyle(Function):
    @staticmethod
    def forward(x, scale, w):
        y = scale * x * w.exp()
        return y, "label", y > 0

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[2], output[0])
        ctx.save_for_forward(inputs[2], output[0])
        ctx.scale = inputs[1]

    backward, jvp = OldStyle.backward, OldStyle.jvp


@pytest.mark.parametrize("style", [OldStyle, NewStyle])
@pytest.mark.parametrize("nesting", list(itertools.product(TRANSFORMS, repeat=2)), ids="-".join)
def test_both_styles_work_under_every_pair_of_transforms(style, nesting):
    def compute(op):
        w = sample(flow, 1, seed=1).requires_grad_()

        def function(x):
            return op(x.sin(), 2, w)[0] + op(w.expand(3), 3, x)[0]

        for name in nesting:
            function = TRANSFORMS[name](flow, function)
        x = sample(flow, 3).requires_grad_()
        return [(y := function(x), *grad(y.sin().sum(), (x, w))) for _ in range(2)]

    assert_same(compute(style.apply), compute(lambda x, scale, w: [scale * x * w.exp()]))


def leaf(*values):
    return flow.tensor(values, requires_grad=True)


def test_an_intermediate_on_the_context_is_batched_too():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mask = x > 0
            ctx.save_for_backward(x.sign())
            return x * ctx.mask

        @staticmethod
        def backward(ctx, g):
            return g * ctx.mask * ctx.saved_tensors[0]

    x = leaf([1.0, -1.0], [-2.0, 2.0])
    assert grad(flow.vmap(Relu.apply)(x).sum(), x)[0].tolist() == [[1, 0], [0, 1]]


def test_a_vmap_method_serves_a_forward_that_cannot_be_mapped():
    class Sorted(Function):
        forward = staticmethod(lambda x: flow.tensor(np.sort(x.numpy())))
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        vmap = staticmethod(lambda info, in_dims, x: (Sorted.apply(x.movedim(in_dims[0], 0)), 0))

    assert flow.vmap(Sorted.apply, 1)(flow.tensor([[3, 0], [1, 2]])).tolist() == [[1, 3], [0, 2]]


def test_a_dirty_input_takes_the_functions_history_even_through_a_view():
    class Triple(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(3)

        backward = staticmethod(lambda ctx, g: 3 * g)

    x = leaf(1.0, 2.0)
    h = x * 1
    part = h[1:]
    assert Triple.apply(part) is part and h.tolist() == [1, 6]
    assert grad(h.sum(), x)[0].tolist() == [1, 3]
    with pytest.raises(RuntimeError, match="leaf"):
        Triple.apply(x)


def test_missing_gradients_and_needs_input_grad():
    seen = []

    class Pair(Function):
        @staticmethod
        def forward(ctx, x, y, materialize):
            ctx.set_materialize_grads(materialize)
            ctx.mark_non_differentiable(third := x + 2)
            return x + y, x - y, third

        @staticmethod
        def backward(ctx, a, b, c):
            seen.append((ctx.needs_input_grad, b if b is None else b.tolist()))
            return a, None, None

    for materialize in True, False:
        first, _, third = Pair.apply(leaf(1.0), flow.ones(1), materialize)
        first.backward()
        assert not third.requires_grad
    assert seen == [((True, False, False), [0]), ((True, False, False), None)]


def test_once_differentiable_refuses_a_second_derivative():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0]

    x = leaf(3.0)
    (slope,) = grad(Square.apply(x), x, create_graph=True)
    assert slope.item() == 6
    with pytest.raises(RuntimeError, match="once_differentiable"):
        grad(slope, x)


@pytest.mark.parametrize("returned", [lambda g: (g, g), lambda g: g[:1].repeat(3), lambda g: ()])
def test_bad_gradients_name_the_function(returned):
    class Faulty(Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, g: returned(g))

    with pytest.raises(RuntimeError, match="Faulty.backward"):
        Faulty.apply(leaf(1.0, 2.0)).sum().backward()


def test_saved_tensors_are_checked_and_freed():
    gc.disable()
    try:
        x, w = leaf(1.0), flow.ones(1)
        y = OldStyle.apply(x, 2, w)[0]
        w.add_(1)
        with pytest.raises(RuntimeError, match="modified"):
            y.backward()
        storage = weakref.ref(y._storage)
        del y
        assert storage() is None
    finally:
        gc.enable()


def test_saved_tensor_hooks_replace_what_is_kept_to_any_order():
    outer, x = [], leaf(0.5)
    with saved_tensors_hooks(outer.append, None), saved_tensors_hooks(flow.Tensor.tolist, flow.tensor):
        h = x * 2
        y = flow.compile(flow.nn.functional.silu)(h).exp()
    storage = weakref.ref(h._storage)
    del h
    assert storage() is None and not outer

    def second(y):
        return grad(grad(y, x, create_graph=True)[0], x)

    assert_same(second(y), second(flow.nn.functional.silu(x * 2).exp()))


def test_an_anomaly_shows_the_forward_line():
    x = leaf(0.0)
    with flow.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="SqrtBackward") as caught:
        culprit = x.sqrt()
        grad(culprit, x, flow.zeros(2, 1), is_grads_batched=True)
    assert "culprit = x.sqrt()" in caught.value.__notes__[0] and not flow.is_anomaly_enabled()
