"""Programs that tempt a plan to go stale. Each gives the same in PyTorch as in every mode of fluvial."""

import copy
import dataclasses
import pickle
import types

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.autograd import static as static_plans
from fluvial.models import GPT, GPTConfig
from tests.test_programs import MODES

CASES = []


def leaf(m, *values):
    return m.tensor([float(value) for value in values], requires_grad=True)


@CASES.append
def equal_values_that_overlap_once_merged(m, wrap):
    def shift(x):
        a, b = x.clone(), x.clone()
        a[1:] = b[:-1]
        return a

    return wrap(shift)(m.arange(40.0))


@CASES.append
def two_tensors_on_one_array(m, wrap):
    function, array = wrap(lambda x, y: (y * 1, x.add_(1), y * 1)), np.zeros(3, np.float32)
    function(m.zeros(3), m.zeros(3))
    return function(m.from_numpy(array), m.from_numpy(array))


@CASES.append
def an_array_refilled_before_backward(m, wrap):
    array, w = np.ones(2, np.float32), leaf(m, 1, 1)
    y = wrap(lambda x: x / 4 * w)(m.from_numpy(array))
    array[:] = 100
    return m.autograd.grad(y.sum(), w)


@CASES.append
def an_array_made_inside(m, wrap):
    function = wrap(lambda x: m.from_numpy(np.zeros(1, np.float32)).add_(x))
    return [function(m.ones(1)).item() for _ in range(3)]


@CASES.append
def one_leaf_passed_twice(m, wrap):
    function, a = wrap(lambda a, b: (a * b * b).sum().backward()), leaf(m, 3)
    function(leaf(m, 1), leaf(m, 2))
    function(a, a)
    return a.grad


@CASES.append
def an_argument_computed_from_another(m, wrap):
    function, a = wrap(lambda a, b: m.autograd.grad((a * b).sum(), a)), leaf(m, 3)
    function(leaf(m, 1), leaf(m, 2) * 1)
    return function(a, a * 2)


@CASES.append
def a_hook_added_after_tracing(m, wrap):
    w = leaf(m, 1)
    function = wrap(lambda x: m.autograd.grad((w * x).sum(), w))
    before = function(m.ones(1))
    w.register_hook(lambda grad: grad * 0)
    return before, function(m.ones(1))


@CASES.append
def a_closed_over_result_of_another_region(m, wrap):
    y = wrap(lambda x: x * 2)(m.ones(2))
    function = wrap(lambda a: a + y)
    return function(y.detach()), function(m.zeros(2))


@CASES.append
def an_argument_that_is_rebound(m, wrap):
    function, p = wrap(lambda p: setattr(p, "data", p.data - 1)), leaf(m, 5)
    return [function(p) or p.item() for _ in range(5)]


@CASES.append
def a_write_to_an_argument_that_is_closed_over_too(m, wrap):
    x = leaf(m, 1)
    h = x * 1
    return m.autograd.grad(wrap(lambda a: (a.mul_(3), h * 1)[1])(h), x)


@CASES.append
def a_list_that_grows(m, wrap):
    function, cache = wrap(lambda x, cache: cache.append(x * 2) or m.cat(cache).sum()), []
    return [function(m.ones(1), cache) for _ in range(3)]


@dataclasses.dataclass
class Batch:
    x: object


@CASES.append
def tensors_in_objects(m, wrap):
    found = []
    for kind in Batch, types.SimpleNamespace, type("Plain", (), {"__init__": lambda self, x: setattr(self, "x", x)}):
        function, batch = wrap(lambda batch, kind=kind: (y := batch.x * 2, kind(x=y))), kind(x=None)
        for value in 1.0, 2.0, 3.0:
            batch.x = m.tensor([value])
            found.append(function(batch)[1].x)
    return found


@CASES.append
def an_argument_kept_in_an_attribute(m, wrap):
    holder, found = types.SimpleNamespace(), []
    for keep in m.Tensor.detach, lambda x: x:
        function = wrap(lambda x, keep=keep: setattr(holder, "previous", keep(x)) or x * 2)
        found += [(function(m.tensor([value])), holder.previous) for value in (1.0, 2.0, 3.0)]
    return found


@CASES.append
def seeding_inside(m, wrap):
    function = wrap(lambda x: m.manual_seed(1) and m.rand_like(x))
    return function(m.ones(3)) == function(m.ones(3))


@CASES.append
def a_caught_error_in_the_data(m, wrap):
    table = leaf(m, 1, 2)
    function = wrap(lambda index: table[index].sum().backward())
    with pytest.raises(IndexError):
        function(m.tensor([5]))
    function(m.tensor([1]))
    return table.grad


@CASES.append
def a_write_to_one_result_before_differentiating_the_other_twice(m, wrap):
    w = leaf(m, 1)
    a, b = wrap(lambda w: (w.exp(), w.sin()))(w)
    a.add_(1)
    return m.autograd.grad(m.autograd.grad(b, w, create_graph=True), w)


@CASES.append
def retained_gradients(m, wrap):
    x = leaf(m, 1)
    y, z = x * 1, x * 1
    y.retain_grad()
    y.register_hook(lambda grad: grad * 7)
    wrap(lambda z: z.retain_grad())(z)
    z.mul_(5)
    (y * 3 + z).backward(inputs=[x, y])
    return y.grad, z.grad


@CASES.append
def freezing_a_leaf(m, wrap):
    a, b = leaf(m, 1), leaf(m, 1)
    a.register_hook(lambda grad: grad * 2)
    a.requires_grad_(False).requires_grad_(True)
    y = wrap(m.mul)(a, b)
    b.requires_grad_(False)
    y.backward()
    return a.grad, b.grad


@CASES.append
def copies_of_a_compiled_module(m, wrap):
    compiled = wrap(m.nn.Sequential(m.nn.Tanh()))
    return [twin(m.ones(1)) for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled)), compiled[0])]


def plain(value):
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else value if value is None else round(value, 5)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("program", CASES, ids=lambda program: program.__name__)
def test_matches_pytorch(program, mode):
    assert plain(program(flow, MODES[mode])) == plain(program(torch, lambda f: f))


def test_a_training_step_traces_nothing_once_it_is_warm(monkeypatch):
    model, tokens = GPT(GPTConfig(7, 4, 1, 1, 4)), flow.zeros(2, 4, dtype=flow.int64)
    optimizer = flow.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        model.loss(tokens, tokens).backward()
        optimizer.step()

    for function in step, flow.compile(step, static=True):
        function(), function()
        with monkeypatch.context() as patch:
            patch.setattr(static_plans, "trace", None)
            before = model.final_norm.weight.tolist()
            function()
            assert model.final_norm.weight.tolist() != before


def test_a_graph_follows_its_modules_when_they_are_replaced_or_copied():
    class Forward(flow.nn.Graph):
        def build(self, x):
            return self.module(x)

    graph = Forward()
    graph.module = flow.nn.ReLU()
    assert graph(-flow.ones(1)).item() == 0
    graph.module = flow.nn.Linear(1, 1, bias=False)
    twin = copy.deepcopy(graph)
    twin.module.weight.detach().fill_(9)
    assert (graph(flow.ones(1)).item(), twin(flow.ones(1)).item()) == (graph.module.weight.item(), 9)


@pytest.mark.parametrize("static", [False, True])
def test_a_closed_over_alias_from_a_compiled_function_is_not_the_argument(static):
    whole, first = flow.compile(lambda x: (y := x * 2, y[:1]), static=static)(flow.tensor([1.0, 2.0]))
    step = flow.compile(lambda a: a + first.add_(1), static=True)
    step(whole)
    other = flow.tensor([100.0, 200.0])
    assert (step(other).tolist(), other.tolist(), whole.tolist()) == ([104, 204], [100, 200], [4, 4])
