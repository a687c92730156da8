"""Generated programs whose Python matters, call after call, give eager's results under `compile`."""

import random
import types

import numpy as np
import pytest

import fluvial as flow
from fluvial.nn import functional as F
from tests.test_programs import SEEDS

# `{new}`, `{a}` and `{b}` are variables that hold [4, 3] tensors. `s` is state that lasts and changes between calls.
STATEMENTS = [
    "{new} = {a} * {b}.tanh() + s.number",
    "{new} = F.gelu({a}) - F.silu({b})",
    "{new} = F.prelu({a}, {a}[0].sin())",
    "{new} = F.layer_norm({a}, (3,)).softmax(1) * {b}",
    "{new} = s.layer({a}).tanh()",
    "{new} = s.norm({a} + s.constant)",
    # Control flow
    "{new} = {a}.sin() if {b}.sum() > 0 else {a} * 0.5",
    "{new} = {a}\nwhile {new}.abs().max() > 0.7: {new} = {new} * 0.5",
    "{new} = {a} * round({b}[0, 0].item(), 3)",
    "{new} = {a}\nfor _ in range(s.count): {new} = {new}.cos()",
    # Shapes that depend on the data
    "{new} = {a} + {b}[{b} > 0].square().sum().tanh()",
    "{new} = {a} * (1 + len(({b} > 0.3).nonzero()) / 8)",
    "{new} = {a} + flow.cat([{b}[{b}[:, 0] < 0], {a}]).mean(0)",
    # Writes
    "{new} = {a}.clone(); {new}[{b} > 0] = s.number",
    "{new} = {a} + 1; {new}[1:].mul_(s.constant[1:].clone())",
    "written.mul_(0.5).add_({a}.detach().tanh()); {new} = {b} + written",
    "s.constant[0] = {a}[1].detach(); {new} = {b} - s.constant",
    "s.count = 1 + s.count % 3; s.kept = {a}.detach().cos(); {new} = {b}",
    "{new} = {a} + s.kept",
    # Random draws
    "{new} = F.dropout({a}, 0.3) + flow.randn(4, 3) / 4",
    "{new} = {a}[flow.randperm(4)]",
    # Hooks and gradients
    "{new} = {a} * 1.5\nif {new}.requires_grad: {new}.register_hook(lambda g: s.seen.append(g.sum().item()) or g * 2)",
    "with s.layer.register_forward_hook(lambda *given: given[2].sin()): {new} = s.layer({a})",
    "{new} = flow.autograd.grad(F.gelu({a} + x).sum(), x, create_graph=True)[0].tanh()",
    "with flow.no_grad(): {new} = {a} * {b}",
    # Exceptions
    "try: {new} = {a} @ {b}\nexcept RuntimeError: {new} = {a} - {b}",
    "if {a}[1, 1] > 0.9: raise KeyError('stop')\n{new} = {a}",
]


def source(seed, length=10):
    rng, names, lines = random.Random(seed), ["x", "y"], []
    for number in range(length):
        lines += rng.choice(STATEMENTS).format(new=f"t{number}", a=rng.choice(names), b=rng.choice(names)).split("\n")
        names.append(f"t{number}")
    return "\n    ".join(["def program(x, y, written):", *lines, f"return {', '.join(rng.sample(names, 3))}"])


def history(text, seed, wrap):
    """All that can be seen of six calls."""
    flow.manual_seed(seed)
    s = types.SimpleNamespace(layer=flow.nn.Linear(3, 3).double(), norm=flow.nn.BatchNorm1d(3).double(), seen=[])
    s.constant, s.kept, written = flow.randn(3, 4, 3).double().unbind()
    s.count, scope, seen = 1, {"flow": flow, "F": F, "s": s}, []
    exec(text, scope)
    program = wrap(scope["program"])
    for call in range(6):
        s.number = call // 2 * 0.25
        s.norm.train(call != 3)
        x, y = flow.randn(4, 3).double().requires_grad_(), flow.randn(4, 3).double().requires_grad_(call % 2 == 0)
        try:
            results = program(x, y, written)
            sum(result.sin().sum() for result in (x, *results)).backward()
        except (KeyError, RuntimeError) as fault:
            results = [flow.tensor(type(fault) is KeyError)]
        state = [written, s.constant, s.kept, s.norm.running_mean, flow.tensor(s.seen), flow.rand(1)]
        found = [*results, x.grad, y.grad, s.layer.weight.grad, *state]
        seen += [np.empty(0) if tensor is None else tensor.detach().numpy().copy() for tensor in found]
    return seen


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_is_eager(seed):
    text = source(seed)
    for got, want in zip(history(text, seed, flow.compile), history(text, seed, lambda f: f), strict=True):
        np.testing.assert_allclose(got, want, 1e-6, 1e-6, err_msg=text, strict=True)
