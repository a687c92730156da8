import copy
import functools

import numpy as np
import pytest

import fluvial as flow
from fluvial import nn
from fluvial.autograd import grad
from fluvial.autograd.static import fused
from fluvial.backends.cpu import CpuBackend
from fluvial.core.caches import forget_plans
from fluvial.nn import functional as F

static = functools.partial(flow.compile, static=True)
both_tiers = pytest.mark.parametrize("compiler", [flow.compile, static], ids=["compiled", "static"])


def close(got, want, tolerance=1e-5):
    np.testing.assert_allclose(got.detach().numpy(), want.detach().numpy(), rtol=tolerance, atol=tolerance)


def counted(function):
    def counting(*args, **kwargs):
        counting.calls += 1
        return function(*args, **kwargs)

    counting.calls = 0
    return counting


@pytest.fixture
def launches(monkeypatch):
    """The number of kernels in each program compiled from now on."""
    counts, link = [], CpuBackend.link

    def counting(steps, buffers, labels):
        counts.append(sum(step.tasks > 0 for step in steps))
        return link(steps, buffers, labels)

    monkeypatch.setattr(CpuBackend, "link", staticmethod(counting))
    return counts


def test_python_runs_on_every_call_with_its_branches_and_closures():
    scale = 2
    function = flow.compile(lambda x: x * scale if x.sum() > 0 else x[x < -1])
    assert function(flow.tensor([1, 2])).tolist() == [2, 4]
    scale = 3
    assert function(flow.tensor([1, 2])).tolist() == [3, 6]
    assert function(flow.tensor([-1, -2])).tolist() == [-2]


def test_gradients_pass_through_a_read_in_the_middle():
    def function(x):
        y = x.exp()
        return y.sin() * y.sum().item()

    x = flow.randn(3, requires_grad=True)
    close(grad(flow.compile(function)(x).sum(), x)[0], grad(function(x).sum(), x)[0])


@both_tiers
def test_writes_before_an_exception_stay(compiler):
    def function(x):
        x.add_(1)
        raise KeyError

    x = flow.zeros(1)
    with pytest.raises(KeyError):
        compiler(function)(x)
    assert x.item() == 1 and not flow.compiler.is_compiling()


@both_tiers
def test_a_bad_index_raises_and_leaves_the_function_usable(compiler):
    function = compiler(lambda table, index: F.embedding(index, table) * 2)
    for _ in range(2):
        with pytest.raises(IndexError, match="7"):
            function(flow.ones(3, 2), flow.tensor([7]))
        assert function(flow.ones(3, 2), flow.tensor([2])).tolist() == [[2, 2]]


@both_tiers
def test_random_draws_match_eager_and_advance(compiler):
    def function(x):
        return F.dropout(x, 0.5) + flow.randn(64)

    def draws(function):
        flow.manual_seed(3)
        x = flow.ones(64, requires_grad=True)
        return flow.stack([tensor for _ in range(3) for y in [function(x)] for tensor in (y, *grad(y.sum(), x))])

    assert flow.equal(draws(compiler(function)), draws(function))


@both_tiers
def test_results_are_differentiated_one_by_one_and_by_each_other(compiler):
    function = compiler(lambda a, b: (a.exp(), b.exp(), (y := a.sin()), y * y))
    for _ in range(2):
        a, b = flow.ones(1, requires_grad=True), flow.ones(1, requires_grad=True)
        first, second, inner, outer = function(a, b)
        assert grad(first, (a, b), allow_unused=True)[1] is None
        close(grad(second, b)[0], b.exp())
        close(grad(outer, inner)[0], 2 * inner)


@both_tiers
def test_hooks_inside_run_on_every_call(compiler):
    def function(x):
        h = x * 2
        h.register_hook(lambda g: g * 10)
        return h.sum()

    function, x = compiler(function), flow.ones(1, requires_grad=True)
    assert [grad(function(x), x)[0].item() for _ in range(3)] == [20] * 3


@both_tiers
def test_backward_inside_accumulates_across_calls(compiler):
    w = flow.ones(2, requires_grad=True)
    function = compiler(lambda x: (w * x).sum().backward())
    for step in range(1, 5):
        function(flow.ones(2))
        assert w.grad.tolist() == [step, step]
    w.grad = None
    function(flow.ones(2))
    assert w.grad.tolist() == [1, 1]


def test_static_python_runs_once_for_each_signature():
    function = counted(lambda x, scale=1: {"y": [x * scale], "name": "same"})
    compiled = static(function)
    for _ in range(3):
        assert compiled(flow.ones(2), scale=3)["y"][0].tolist() == [3, 3]
        assert compiled(flow.ones(1), scale=3)["name"] == "same"
        assert compiled(flow.ones(1, dtype=flow.int64), scale=3.0)["y"][0].dtype == flow.float32
    assert function.calls == 3


def test_static_reads_closed_over_tensors_by_reference():
    w = flow.ones(2)
    function = counted(lambda x: x + w[1:])
    compiled = static(function)
    assert compiled(w).tolist() == [2, 2]  # the argument is that very tensor
    assert compiled(flow.zeros(2)).tolist() == [1, 1]
    w.add_(1)
    assert compiled(flow.zeros(2)).tolist() == [2, 2]
    w.data = flow.full((2,), 5.0)
    assert compiled(flow.zeros(2)).tolist() == [5, 5]
    assert function.calls == 2


def test_static_takes_slices_at_any_offset_with_one_trace():
    function = counted(lambda x: x[1:] - x[:-1])
    compiled, data = static(function), flow.arange(12.0).square()
    assert [compiled(data[start : start + 2]).item() for start in (3, 0, 10)] == [7, 1, 21]
    assert function.calls == 1


def test_static_notices_arguments_that_alias():
    compiled, x = static(lambda a, b: a.add_(1) * b), flow.ones(1)
    assert [compiled(*pair).item() for pair in [(flow.ones(1), flow.ones(1)), (x, x), (flow.ones(1), x)]] == [2, 4, 4]


def test_static_replays_never_overwrite_earlier_results():
    compiled = static(lambda x: ((x * 2).exp() @ x.t(), flow.tensor([1.0])))
    inputs = [flow.full((2, 2), value, requires_grad=True) for value in (0.1, 0.2, 0.3)]
    results = [compiled(x) for x in inputs]
    results[0][1].zero_()
    for x, (y, _) in zip(inputs, results):
        want = (x * 2).exp() @ x.t()
        close(y, want)
        close(grad(y.sum(), x)[0], grad(want.sum(), x)[0])
    assert compiled(inputs[0])[1].item() == 1


def test_static_follows_grad_mode_and_each_modules_mode():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
    compiled, x = static(lambda x: model(x)), flow.ones(8, 4)
    for _ in range(2):
        assert (model.train() and compiled(x) == 0).any()
        close(model.eval() and compiled(x), model(x))
        with flow.no_grad():
            assert not compiled(x).requires_grad
    model[0].weight = nn.Parameter(flow.zeros(4, 4))
    close(compiled(x), model(x))


def test_static_differentiates_by_an_argument_that_it_marks_itself():
    function = counted(lambda x: grad(x.requires_grad_().sin().sum(), x)[0])
    compiled = static(function)
    for value in 0.0, 1.0, 2.0:
        close(compiled(flow.tensor([value])), flow.tensor([value]).cos())
    assert function.calls == 1


def test_static_keeps_state_that_it_puts_in_an_attribute_up_to_date():
    class Holder:
        total = flow.zeros(1)

    compiled = static(lambda x: setattr(Holder, "total", Holder.total + x))
    for _ in range(3):
        compiled(flow.ones(1))
    assert Holder.total.item() == 3


def test_static_says_that_it_cannot_read_values():
    with pytest.raises(RuntimeError, match="static=True"):
        static(lambda x: x if x.sum() > 0 else -x)(flow.ones(1))


@both_tiers
def test_a_compiled_module_shares_the_originals_state(compiler):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    twin, x = copy.deepcopy(model), flow.randn(8, 3)
    compiled = compiler(model)
    for _ in range(3):
        close(compiled(x), twin(x))
    assert list(compiled.state_dict()) == list(twin.state_dict())
    close(model[1].running_var, twin[1].running_var)
    close(compiled.eval()(x), twin.eval()(x))
    assert not model.training


@both_tiers
def test_forward_and_backward_are_each_one_kernel(compiler, launches):
    x = flow.randn(5, 7, requires_grad=True)
    seed = flow.ones(5, 7)
    forget_plans()
    launches.clear()
    y = compiler(lambda x: (F.gelu(x) * 2).tanh().softmax(-1) + x.square())(x)
    y.backward(seed)
    assert launches == [1, 1]


class Attend(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.place = nn.Embedding(11, 8), nn.Embedding(64, 8)
        self.norm, self.qkv, self.out, self.drop = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8), nn.Dropout(0.1)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.drop(self.token(tokens) + self.place(flow.arange(length)))
        q, k, v = (t.view(batch, length, 2, 4).transpose(1, 2) for t in self.qkv(self.norm(x)).split(8, 2))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(x.shape)
        logits = F.linear(x + F.gelu(self.out(y)), self.token.weight)
        return F.cross_entropy(logits.flatten(0, 1), tokens.flatten())


class Training(nn.Graph):
    def __init__(self, model, optimizer, **options):
        super().__init__()
        self.model, self.builds = model, 0
        self.add_optimizer(optimizer, **options)

    def build(self, tokens):
        self.builds += 1
        loss = self.model(tokens)
        loss.backward()
        return loss


def training_step(tier, model, optimizer):
    if tier == "graph":
        return Training(model, optimizer)
    loss_of = {"eager": model, "compiled": flow.compile(model), "static": static(model)}[tier]

    def step(tokens):
        optimizer.zero_grad()
        loss = loss_of(tokens)
        loss.backward()
        optimizer.step()
        return loss

    return step


@pytest.mark.parametrize("tier", ["compiled", "static", "graph"])
def test_twenty_lengths_generate_no_kernel_after_the_first_step(tier):
    lengths = [13, 2, 3, 4, 5, 7, 8, 9, 11, 16, 17, 24, 31, 32, 33, 40, 48, 57, 63, 64]

    def train(tier):
        flow.manual_seed(0)
        model, batches = Attend(), [flow.randint(11, (3, length)) for length in lengths]
        step = training_step(tier, model, flow.optim.AdamW(model.parameters(), 1e-2))
        return zip(*[(step(batch).item(), flow.compiler.kernel_count()) for batch in batches])

    losses, counts = train(tier)
    assert set(counts) == {counts[0]}
    np.testing.assert_allclose(losses, next(train("eager")), rtol=1e-4)


def test_a_graph_is_built_once_and_follows_the_learning_rate():
    class Halving:
        def __init__(self, optimizer):
            self.optimizer = optimizer

        def step(self):
            self.optimizer.param_groups[0]["lr"] /= 2

    model = nn.Linear(1, 1, bias=False)
    start, optimizer = model.weight.item(), flow.optim.SGD(model.parameters(), lr=1.0)
    graph = Training(model, optimizer, lr_sch=Halving(optimizer))
    for _ in range(3):
        graph(flow.ones(1))
    assert model.weight.item() == pytest.approx(start - 1.75)
    assert graph.builds == 1 and graph.is_compiled and model.weight.grad is None


def test_graph_misuse_is_explained():
    with pytest.raises(NotImplementedError, match="build"):
        nn.Graph()()
    with pytest.raises(AttributeError, match="module"):
        nn.Graph().weight = flow.ones(1)
    model = nn.Linear(1, 1)
    graph = Training(model, flow.optim.SGD(nn.Linear(1, 1).parameters()))
    with pytest.raises(RuntimeError, match="backward"):
        graph(flow.ones(1))


def test_a_recording_skips_the_python_of_a_fused_op_unless_that_has_effects():
    runs = []

    @fused
    def pure(x, factor):
        runs.append("pure")
        return (x * factor).exp()[1:]

    @fused
    def counting(total, x):
        runs.append("counting")
        return x + total.add_(1)

    def function(total, x):
        return pure(counting(total, x[1:]), 0.5) + pure(x[:-1], 0.5) + flow.nn.functional.dropout(x[2:])

    def results(function):
        flow.manual_seed(0)
        total = flow.zeros(())
        return [function(total, flow.arange(9.0) / count) for count in (1, 2, 3)]

    got = results(flow.compile(function))
    assert (runs.count("pure"), runs.count("counting")) == (1, 1 + 3)
    flow.testing.assert_close(got, results(function))


def test_a_pointwise_fused_op_is_one_node_that_objects_to_the_same_writes():
    def function(x):
        hidden = x * 2
        y = F.gelu(hidden)
        assert y.grad_fn.next_functions == ((hidden.grad_fn, 0),)
        return y, hidden

    x = flow.randn(3, requires_grad=True)
    y, hidden = flow.compile(function)(x)
    y.add_(1).sum().backward(retain_graph=True)
    close(x.grad, grad(F.gelu(x * 2).sum(), x)[0])
    hidden.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_reduction_fused_with_a_pixel_shuffle_keeps_its_values():
    def gradients(x, slopes):
        y = flow.nn.functional.prelu(flow.nn.functional.pixel_shuffle(x, 2), slopes)
        return *flow.autograd.grad(y.square().sum(), (x, slopes)), y.round().flatten(2).argmax(2)

    x, slopes = flow.randn(3, 8, 5, 19, requires_grad=True), flow.rand(2, requires_grad=True)
    for got, expected in zip(flow.compile(gradients)(x, slopes), gradients(x, slopes)):
        assert flow.allclose(got, expected, rtol=1e-4, atol=1e-5)
