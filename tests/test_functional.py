"""`autograd.functional`, the gradient checks, checkpointing, modules as functions, and decomposition."""

import weakref

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial import func, nn
from fluvial.autograd import Function, GradcheckError, decomposed, functional, grad, gradcheck, gradgradcheck
from fluvial.nn import functional as F
from fluvial.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.test_func import assert_same, check, sample
from tests.test_programs import MODES

STRATEGIES = [(False, "reverse-mode"), (True, "reverse-mode"), (True, "forward-mode")]


def several(x, y):
    return (x.exp() * y).sum(1), x.sin(), y.detach()


def scalar(x, y):
    return (x.exp() * y).sum().sin()


def pair(m):
    return sample(m, 2, 3), sample(m, 3, seed=1)


@pytest.mark.parametrize(("vectorize", "strategy"), STRATEGIES)
def test_jacobian_and_hessian(vectorize, strategy):
    def compute(m):
        # PyTorch's forward mode gives lists, where its documentation and its reverse mode give tuples.
        api, options = m.autograd.functional, (False, False, vectorize, strategy) if m is flow else ()
        return (
            api.jacobian(several, pair(m), *options),
            api.jacobian(m.exp, sample(m), *options),
            api.hessian(scalar, pair(m), *options),
            api.hessian(m.sum, sample(m, 2), *options),
        )

    check(compute)


@pytest.mark.parametrize("name", ["vjp", "jvp", "vhp", "hvp", "jacobian", "hessian"])
def test_results_can_be_differentiated_again(name):
    def compute(m):
        inputs = tuple(x.requires_grad_() for x in pair(m))
        function = several if "j" in name else scalar
        v = () if len(name) > 3 else (several(*pair(m)),) if name == "vjp" else (pair(m),)
        api = getattr(m.autograd.functional, name)
        plain, kept = api(function, inputs, *v), api(function, inputs, *v, create_graph=True)
        assert not plain[1][0].requires_grad
        return plain, m.autograd.grad(kept[1][0].square().sum(), inputs[0])

    check(compute)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: functional.jacobian(lambda a, b: a * 2, (x, x), strict=True),
        lambda x: functional.hessian(flow.exp, x),
        lambda x: functional.vjp(flow.exp, x),
        lambda x: functional.jvp(flow.exp, x, x[:1]),
    ],
)
def test_misuse_raises(call):
    with pytest.raises(RuntimeError):
        call(flow.ones(2))


def test_batched_jacobian_equals_the_stacked_loop():
    x, rows = sample(flow, 5, 4).requires_grad_(), flow.eye(5, dtype=flow.float64)
    y = x.exp().sum(dim=1)
    loop = flow.stack([grad(y, x, row, retain_graph=True)[0] for row in rows])
    assert flow.equal(grad(y, x, rows, is_grads_batched=True)[0], loop)


EVERY_CHECK = dict.fromkeys(["check_batched_grad", "check_forward_ad", "check_batched_forward_grad"], True)


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_right_derivatives_pass_the_checks(fast_mode, factor):
    inputs = [(sample(flow, 3, 2).t() * factor).requires_grad_(), 2, sample(flow, 3).requires_grad_()]
    before = inputs[0].tolist()

    def function(x, power, y):
        return (x * y) ** power, x.abs().sum(), y > 0

    assert gradcheck(function, inputs, fast_mode=fast_mode, **EVERY_CHECK)
    assert gradgradcheck(function, inputs, fast_mode=fast_mode, check_fwd_over_rev=True)
    assert inputs[0].tolist() == before


def test_wrong_derivatives_fail_them():
    class Square(Function):
        @staticmethod
        def forward(ctx, x, slope):
            ctx.slope = slope * x
            return x * x

        backward = staticmethod(lambda ctx, g: (g * ctx.slope, None))

    x = sample(flow, 3).requires_grad_()
    with pytest.raises(GradcheckError, match="finite differences"):
        gradcheck(Square.apply, (x, 3))
    assert not gradcheck(Square.apply, (x, 3), fast_mode=True, raise_exception=False)
    assert gradcheck(Square.apply, (x, 2)) and not gradgradcheck(Square.apply, (x, 2), raise_exception=False)


@pytest.mark.parametrize("mode", MODES)
def test_checkpointing_replays_dropout_to_any_order(mode):
    layers = nn.Sequential(*[layer for _ in range(3) for layer in (nn.Linear(4, 4), nn.Dropout(), nn.GELU())]).double()
    x = sample(flow, 6, 4).requires_grad_()

    def derivatives(function):
        flow.manual_seed(1)
        found = []
        for _ in range(2):
            y, sources = function(x).sum(1), (x, layers[0].weight)
            rows = grad(y, sources, flow.eye(6), retain_graph=True, is_grads_batched=True)
            first = grad(y.sum(), sources, create_graph=True)
            found.append((y, rows, first, grad(first[0].square().sum(), sources), flow.rand(1)))
        return found

    nested = MODES[mode](lambda x: checkpoint(checkpoint_sequential, layers, 3, x))
    assert_same(derivatives(nested), derivatives(layers))


def test_checkpointing_keeps_no_intermediate_and_notices_writes():
    watched, x = [], flow.ones(3, requires_grad=True) * 1

    def function(x):
        watched.append(weakref.ref((h := x.exp())._storage))
        return h.sin()

    y = checkpoint(function, x)
    assert watched[0]() is None
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified"):
        y.sum().backward()


def small_model(m, seed=0):
    model = m.nn.Sequential(m.nn.Linear(3, 3), m.nn.Tanh(), m.nn.Linear(3, 3)).double()
    model[2].weight = model[0].weight
    for number, parameter in enumerate(model.parameters()):
        parameter.data = sample(m, *parameter.shape, seed=seed + number)
    return model


@pytest.mark.parametrize("mode", MODES)
def test_per_example_gradients_with_tied_weights(mode):
    def compute(m):
        model, calls = small_model(m), []

        def loss(weights, x):
            calls.append(1)
            return m.func.functional_call(model, weights, x).square().sum()

        function = m.func.vmap(m.func.grad(loss), (None, 0))
        function = MODES[mode](function) if m is flow else function
        found = [function(dict(small_model(m, seed).named_parameters()), sample(m, 4, 3)) for seed in (1, 2)]
        assert len(calls) == (1 if m is flow and mode == "static" else 2)
        return found, model(sample(m, 3))

    check(compute)


def test_functional_call_reaches_through_a_static_plan_and_leaves_it_whole():
    model, x = small_model(flow), sample(flow, 3)
    compiled, other = flow.compile(model, static=True), small_model(flow, 5)
    before = compiled(x)
    assert_same(func.functional_call(compiled, dict(other.named_parameters()), x, strict=True), other(x))
    assert_same(compiled(x), before)
    with pytest.raises(RuntimeError, match="missing keys"):
        func.functional_call(model, {}, x, strict=True)


def test_an_ensemble_by_vmap():
    models, x = [small_model(flow, seed) for seed in range(3)], sample(flow, 3)
    mapped = func.vmap(lambda *state: func.functional_call(models[0], state, x))(*func.stack_module_state(models))
    assert_same(mapped, flow.stack([model(x) for model in models]))


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_module_backward_hooks():
    def compute(m):
        model, seen = small_model(m), []
        model[2].register_full_backward_pre_hook(lambda module, out: (out[0] * 2,))
        model[2].register_full_backward_hook(lambda module, into, out: seen.append((into, out)) or (into[0] + 1,))
        model[0].register_full_backward_hook(lambda module, into, out: seen.append((out, m.tensor(into == (None,)))))
        model(sample(m, 2, 3)).sin().sum().backward()
        return seen, model[0].weight.grad

    check(compute)


FUSED = {
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, (4,), x[0, 0], x[1, 1]),
    "gelu": F.gelu,
    "mish": F.mish,
    "cross_entropy": lambda x: F.cross_entropy(x[0], flow.tensor([1, 0, 3])),
    "scaled_dot_product_attention": lambda x: F.scaled_dot_product_attention(x, x.cos(), x.sin(), is_causal=True),
}


@pytest.mark.parametrize("name", FUSED)
def test_fused_ops_equal_their_bodies(name):
    x = sample(flow, 2, 3, 4).requires_grad_()

    def derivatives():
        y = FUSED[name](x)
        label = y.grad_fn.name()
        (first,) = grad(y.sin().sum(), x, create_graph=True)
        return label, (y, grad(FUSED[name](x).sin().sum(), x), grad(first.square().sum(), x))

    label, want = derivatives()
    with decomposed():
        other_label, got = derivatives()
    with decomposed(exempt=[name]):
        assert derivatives()[0] == label != other_label
    assert_same(got, want)


@pytest.mark.parametrize("mode", [*MODES, "decomposed"])
def test_second_derivatives_of_tanh_of_minimum(mode):
    def compute(m, wrap):
        def second(x, y):
            dx, dy = m.autograd.grad(m.tanh(m.minimum(x, y)).sum(), (x, y), create_graph=True)
            return m.autograd.grad((dx + dy).sum(), (x, y))

        return wrap(second)(*(sample(m, 1024, 512, seed=seed).float().requires_grad_() for seed in (0, 1)))

    for got, want in zip(compute(flow, MODES.get(mode, decomposed())), compute(torch, lambda f: f)):
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-6, atol=1e-6)


def test_linear_takes_a_vector_for_one_row_beside_a_bias_matrix():
    assert flow.nn.functional.linear(flow.ones(3), flow.ones(2, 3), flow.ones(1, 2)).tolist() == [4, 4]
