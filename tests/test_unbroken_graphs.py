"""Places where a graph could break silently. Each case gives a value, and the right one."""

import numpy as np
import pytest

import fluvial as flow
from fluvial import func, nn
from fluvial.autograd import Function, functional, grad, gradcheck
from fluvial.autograd.forward_ad import dual_level, make_dual, unpack_dual
from fluvial.utils.checkpoint import checkpoint

CASES = []


def number(value, requires_grad=False):
    return flow.tensor(value, dtype=flow.float64, requires_grad=requires_grad)


@CASES.append
def functional_inside_transforms():
    def slope(p):
        return functional.jacobian(lambda x: (x * p) ** 2, number(1.0))

    return [*func.vmap(slope)(number([2.0, 3.0])), func.grad(slope)(number(2.0))], [8, 18, 8]


@CASES.append
def a_dual_tensor_after_its_level():
    x = number(3.0, True)
    with dual_level():
        h = make_dual(x, number(1.0)) * 2
        y = h * h
        (of_tangent,) = grad(unpack_dual(y).tangent, h, retain_graph=True)
    y.register_hook(lambda g: g * 10)
    return [of_tangent, grad(y * y, y, retain_graph=True)[0], grad(y + 0, x)[0]], [4, 720, 240]


@CASES.append
def a_tangent_is_not_the_callers_tensor():
    direction = number(1.0)
    func.jvp(lambda x: x + 1, (number(0.0),), (direction,))[1].mul_(5)
    return direction, 1


@CASES.append
def detaching_in_place_drops_the_tangent():
    return func.jvp(lambda x: (x * 1).detach_() * x, (number(3.0),), (number(1.0),))[1], 3


@CASES.append
def an_output_kept_as_an_attribute():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.y = x.exp()
            return ctx.y

        backward = staticmethod(lambda ctx, g: g * ctx.y)

    return func.grad(func.grad(Exp.apply))(number(0.0)), 1


@CASES.append
def a_graph_built_inside_forward():
    class Reentrant(Function):
        @staticmethod
        def forward(ctx, x):
            with flow.enable_grad():
                ctx.save_for_backward(leaf := x.detach().requires_grad_(), y := leaf**3)
            return y.detach()

        backward = staticmethod(lambda ctx, g: grad(ctx.saved_tensors[1], ctx.saved_tensors[0], g))

    x = number(2.0, True)
    return grad(Reentrant.apply(x), x)[0], 12


@CASES.append
def a_module_hook_under_vmap():
    layer, x = nn.Identity(), number([1.0], True)
    layer.register_full_backward_hook(lambda module, into, out: (into[0] * 7,))
    return grad(func.vmap(layer)(x), x)[0], 7


@CASES.append
def a_hook_that_uses_an_outer_parameter():
    p = number(1.0, True)

    def function(x):
        (h := x * 2).register_hook(lambda g: g * p)
        return h

    return grad(func.grad(function)(number(1.0)), p)[0], 2


@CASES.append
def a_derivative_inside_a_checkpoint():
    x = number(2.0, True)
    return grad(checkpoint(lambda x: grad(x**4, x, create_graph=True)[0], x), x)[0], 48


@CASES.append
def functional_call_around_a_static_plan():
    layer = nn.Linear(1, 1, bias=False)
    layer.forward = flow.compile(lambda x: x @ layer.weight, static=True)
    layer(flow.ones(1))
    return [func.functional_call(layer, {"weight": flow.full((1, 1), w)}, flow.ones(1)) for w in (2.0, 3.0)], [2, 3]


@CASES.append
def a_hook_after_accumulation():
    x, seen = number(1.0, True), []
    x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.clone()))
    step = flow.compile(lambda: (x * 2).backward(), static=True)
    for _ in range(4):
        step()
    return seen, [2, 4, 6, 8]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_gives_the_right_value(case):
    got, want = case()
    np.testing.assert_allclose([x.item() for x in got] if isinstance(got, list) else got.item(), want)


def test_the_fast_check_finds_a_missing_transpose():
    matrix = number([[1.0, 2.0], [0.0, 1.0]])

    class Product(Function):
        forward = backward = staticmethod(lambda ctx, x: matrix @ x)

    assert not gradcheck(Product.apply, number([1.0, 1.0], True), fast_mode=True, raise_exception=False)


def test_backward_inside_a_transform_is_refused():
    x = number(1.0, True)
    with pytest.raises(RuntimeError, match="func.grad"):
        func.vmap(lambda v: (x * 2).backward(v) or v)(number([1.0]))
