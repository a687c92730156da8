"""Optimizers, against PyTorch's: eager, compiled, and replayed from a static plan."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import fluvial as flow

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3, "maximize": True}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.5), "eps": 1e-2, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"weight_decay": 0.1, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ("Adadelta", {"rho": 0.7, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adamax", {"betas": (0.5, 0.8), "weight_decay": 0.1}),
    ("ASGD", {"lambd": 0.1, "t0": 2, "weight_decay": 0.1}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"betas": (0.5, 0.99), "weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Rprop", {"etas": (0.3, 3), "step_sizes": (0.02, 1)}),
    ("Adafactor", {"weight_decay": 0.1, "d": 1.5, "maximize": True}),
]
MODES = {"eager": lambda f: f, "compiled": flow.compile, "static": flow.compile(static=True)}
each_case = pytest.mark.parametrize(("name", "options"), CASES, ids=str)


def close(ours, theirs, tolerance=2e-5):
    np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=tolerance, atol=tolerance)


class Problem:
    """A matrix that is not contiguous, a scalar, and a parameter that never gets a gradient."""

    def __init__(self, lib, name, options, dtype="float32", mode="eager"):
        matrix = lib.tensor(np.random.default_rng(0).normal(size=(5, 7))).t()
        starts = matrix, lib.tensor(0.5), lib.ones(2)
        self.params = [lib.nn.Parameter(start.to(getattr(lib, dtype))) for start in starts]
        groups = [{"params": self.params[:1]}, {"params": self.params[1:], "lr": 0.02}]
        self.optimizer = getattr(lib.optim, name)(groups, lr=0.05, **options)
        self.step, self.traces = MODES[mode](self._step), 0

    def _step(self):
        self.traces += 1
        (self.params[0] * self.params[1]).sin().sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def run(self, steps):
        for _ in range(steps):
            self.step()
            self.optimizer.param_groups[0]["lr"] *= 0.8
        return self


def agree(ours, theirs, tolerance=2e-5):
    for pair in zip(ours.params, theirs.params, strict=True):
        close(*pair, tolerance)


@each_case
@pytest.mark.parametrize("mode", MODES)
def test_steps_match_pytorch(name, options, mode):
    ours, theirs = Problem(flow, name, options, mode=mode).run(6), Problem(torch, name, options).run(6)
    agree(ours, theirs)
    assert ours.traces == (1 if mode == "static" else 6)
    saved, expected = ours.optimizer.state_dict(), theirs.optimizer.state_dict()
    assert saved["param_groups"] == expected["param_groups"]
    assert saved["state"].keys() == expected["state"].keys()
    for number, entry in expected["state"].items():
        for key, value in entry.items():
            close(saved["state"][number][key], value)
    assert repr(ours.optimizer) == repr(theirs.optimizer)


@each_case
def test_double_precision_is_kept(name, options):
    agree(*(Problem(lib, name, options, "float64").run(4) for lib in (flow, torch)), tolerance=1e-12)


def carried(value, lib):
    if isinstance(value, dict):
        return {key: carried(item, lib) for key, item in value.items()}
    if isinstance(value, list):
        return [carried(item, lib) for item in value]
    return lib.tensor(value.numpy()) if isinstance(value, flow.Tensor | torch.Tensor) else value


@each_case
@pytest.mark.parametrize("libs", [(flow, torch), (torch, flow)], ids=["to_torch", "from_torch"])
def test_state_moves_between_the_libraries(name, options, libs):
    source, destination = Problem(libs[0], name, options).run(3), Problem(libs[1], name, options)
    destination.optimizer.load_state_dict(carried(source.optimizer.state_dict(), libs[1]))
    for old, new in zip(source.params, destination.params):
        new.detach().copy_(carried(old.detach(), libs[1]))
    agree(source.run(3), destination.run(3))


@pytest.mark.parametrize("mode", ["eager", "static"])
@pytest.mark.parametrize(
    ("shape", "options"), [((6, 3), {}), ((3, 6), {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"})]
)
def test_muon(shape, options, mode):
    def descend(lib, wrap):
        param = lib.tensor(np.random.default_rng(0).normal(size=shape), dtype=lib.float32, requires_grad=True)
        optimizer = lib.optim.Muon([param], lr=0.1, **options)
        step = wrap(lambda: (optimizer.zero_grad(), param.sin().sum().backward(), optimizer.step()))
        for _ in range(3):
            step()
        return param

    close(descend(flow, MODES[mode]), descend(torch, MODES["eager"]), tolerance=5e-3)  # it works in bfloat16


def rosenbrock(lib, steps, state=None, start=(-1.2, 1.0, 0.3), **options):
    params = [lib.tensor(part, dtype=lib.float64, requires_grad=True) for part in (start[:2], start[2], 0.0)]
    optimizer = lib.optim.LBFGS(params, **options)
    if state:
        optimizer.load_state_dict(carried(state, lib))

    def closure():
        optimizer.zero_grad()
        x = lib.cat([params[0], params[1][None]])
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss.detach()

    for _ in range(steps):
        optimizer.step(closure)
    return [*params[0].tolist(), params[1].item()], optimizer.state_dict()


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 5, "history_size": 2},
        {"line_search_fn": "strong_wolfe", "max_iter": 8},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_iter": 4, "max_eval": 40},
        {"line_search_fn": "strong_wolfe", "lr": 1e-3, "max_iter": 4, "max_eval": 7},
    ],
    ids=str,
)
def test_lbfgs(options):
    (ours, state), (theirs, expected) = (rosenbrock(lib, 2, **options) for lib in (flow, torch))
    assert ours == pytest.approx(theirs, rel=1e-7)
    assert all(state["state"][0][count] == expected["state"][0][count] for count in ("func_evals", "n_iter"))
    resumed = rosenbrock(flow, 1, expected, theirs)[0], rosenbrock(torch, 1, state, ours)[0]
    assert resumed[0] == pytest.approx(resumed[1], rel=1e-6)


@pytest.mark.parametrize(("name", "options"), [CASES[1], CASES[5], CASES[16]], ids=str)
def test_steps_can_be_differentiated(name, options):
    def descend(start, lr, differentiable):
        param = start.clone() if differentiable else start.detach().clone()
        optimizer = getattr(flow.optim, name)([param], lr=lr, differentiable=differentiable, **options)
        for _ in range(2):
            param.grad = param.clone().cos()
            optimizer.step()
        return param.square().sum()

    start, lr = (flow.tensor(x, dtype=flow.float64, requires_grad=True) for x in ([0.3, -1.0], 0.1))
    by_start, by_lr = flow.autograd.grad(descend(start, lr, True), (start, lr))
    close(by_start.sum(), (descend(start + 1e-6, 0.1, False) - descend(start - 1e-6, 0.1, False)) / 2e-6)
    close(by_lr, (descend(start, 0.1 + 1e-6, False) - descend(start, 0.1 - 1e-6, False)) / 2e-6)


def test_hooks_run_as_pytorchs_do():
    def events(lib):
        seen, optimizer = [], lib.optim.SGD([lib.ones(1)], lr=1)
        optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"closure": lambda: "replaced"}))
        handle = optimizer.register_step_post_hook(lambda _, args, kwargs: seen.append(list(kwargs)))
        optimizer.register_state_dict_pre_hook(lambda _: seen.append("second"))
        optimizer.register_state_dict_pre_hook(lambda _: seen.append("first"), prepend=True)
        optimizer.register_state_dict_post_hook(lambda _, saved: {"inner": saved})
        optimizer.register_load_state_dict_pre_hook(lambda _, saved: saved["inner"])
        optimizer.register_load_state_dict_post_hook(lambda _: seen.append("loaded"))
        seen.append(optimizer.step())
        handle.remove()
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        return [*seen, pickle.loads(pickle.dumps(optimizer)).step()]

    assert events(flow) == events(torch)


def test_a_static_plan_does_not_skip_hooks():
    problem, seen = Problem(flow, "Adam", {}, mode="static").run(2), []
    with problem.optimizer.register_step_post_hook(lambda *_: seen.append("own")):
        problem.run(2)
    with flow.optim.optimizer.register_optimizer_step_pre_hook(lambda *_: seen.append("any")):
        problem.run(2)
    assert seen == ["own", "own", "any", "any"]


def test_an_eager_update_is_traced_once_for_each_shape():
    shapes = []

    class Watched(flow.optim.SGD):
        @staticmethod
        def _rule(value, slope, state, options):
            shapes.append(value.shape)
            return value - options.lr * slope

    params = [flow.ones(size) for size in (2, 3, 2, 3)]
    for param in params:
        param.grad = flow.ones_like(param)
    for _ in range(2):
        Watched(params).step()
    assert shapes == [(2,), (3,)]


def test_sparse_adam_is_refused():
    with pytest.raises(NotImplementedError, match="Adam"):
        flow.optim.SparseAdam([flow.ones(1)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("name", "options"), [CASES[1], CASES[7]], ids=str)
def test_half_precision_follows_single(name, options, dtype):
    ours = Problem(flow, name, options, dtype).run(2)
    agree(ours, Problem(torch, name, options).run(2), tolerance=0.03)
    assert ours.params[0].dtype is getattr(flow, dtype)


@pytest.mark.parametrize(("name", "options"), [CASES[2], CASES[8], CASES[10], CASES[17]], ids=str)
def test_complex_parameters(name, options):
    def descend(lib):
        param = lib.tensor([1 + 2j, -1j], requires_grad=True)
        optimizer = getattr(lib.optim, name)([param], lr=0.1, **options)
        for _ in range(3):
            param.grad = param.detach() * (1 + 0.5j)
            optimizer.step()
        return param

    close(descend(flow), descend(torch))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"weight_decay": 0.5}),
        ("Adam", {"maximize": True}),
        ("Adam", {"betas": (0.1, 0.2)}),
    ],
)
def test_a_static_plan_follows_changed_options(name, change):
    problems = Problem(flow, name, {}, mode="static"), Problem(torch, name, {})
    for problem in problems:
        problem.run(3).optimizer.param_groups[0].update(change)
        problem.run(3)
    agree(*problems)


def test_a_static_plan_follows_cleared_state_and_a_tensor_rate():
    problems = Problem(flow, "Adam", {}, mode="static"), Problem(torch, "Adam", {})
    for problem, lib in zip(problems, (flow, torch)):
        problem.optimizer.param_groups[0]["lr"] = lib.tensor(0.1)
        problem.run(3).optimizer.state.clear()
        problem.run(3)
    agree(*problems)


@each_case
@pytest.mark.parametrize("mode", ["eager", "static"])
def test_resuming_continues_exactly(name, options, mode, tmp_path):
    first, second = Problem(flow, name, options, mode=mode).run(3), Problem(flow, name, options, mode=mode).run(2)
    flow.save(first.optimizer.state_dict(), tmp_path / "state")
    second.optimizer.load_state_dict(flow.load(tmp_path / "state"))
    for source, destination in zip(first.params, second.params):
        destination.detach().copy_(source.detach())
    agree(first.run(3), second.run(3), tolerance=0)


def test_loading_copies_and_converts():
    source, clone = Problem(flow, "Adam", {}).run(1), Problem(flow, "Adam", {}, "float64")
    clone.optimizer.load_state_dict(source.optimizer.state_dict())
    entry = clone.optimizer.state[clone.params[0]]
    before = entry["exp_avg"].clone()
    source.run(1)
    assert entry["exp_avg"].dtype is flow.float64 and entry["exp_avg"].equal(before) and entry["step"].item() == 1


def test_a_state_that_does_not_fit_changes_nothing():
    saved = Problem(flow, "Adam", {}).run(1).optimizer.state_dict()
    a, b, c = (flow.ones(3, requires_grad=True) for _ in range(3))
    for groups, complaint in ([a], "sizes"), ([{"params": [a]}, {"params": [b, c]}], "exp_avg"):
        optimizer = flow.optim.Adam(groups, lr=7)
        with pytest.raises(ValueError, match=complaint):
            optimizer.load_state_dict(saved)
        assert not optimizer.state and optimizer.param_groups[0]["lr"] == 7


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_an_optimizer_is_copied_with_its_parameters(duplicate):
    original, twin = Problem(flow, "Adam", {}).run(2), Problem(flow, "Adam", {})
    twin.params, twin.optimizer = duplicate((original.params, original.optimizer))
    agree(original.run(2), twin.run(2), tolerance=0)


def test_a_step_written_in_python_runs_on_every_static_call():
    class Counting(flow.optim.Optimizer):
        count = 0

        @flow.no_grad()
        def step(self):
            self.count += 1
            self.param_groups[0]["params"][0].add_(self.count)

    x = flow.zeros(1, requires_grad=True)
    step = flow.compile(Counting([x], {}).step, static=True)
    for _ in range(3):
        step()
    assert x.item() == 6


def test_closure_names_and_zero_grad():
    layer = flow.nn.Linear(1, 1)
    optimizer = flow.optim.SGD(layer.named_parameters())

    def closure():
        layer(flow.ones(1)).sum().backward()
        return "loss"

    with flow.no_grad():
        assert optimizer.step(closure) == "loss"
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]
    grad = layer.bias.grad
    optimizer.zero_grad(set_to_none=False)
    assert layer.bias.grad is grad and grad.item() == 0
    optimizer.zero_grad()
    assert layer.bias.grad is None


@pytest.mark.parametrize(
    "make",
    [
        lambda optim, x: optim.SGD(x),
        lambda optim, x: optim.SGD([]),
        lambda optim, x: optim.SGD([1.0]),
        lambda optim, x: optim.SGD([x * 2]),
        lambda optim, x: optim.SGD([{"params": {x}}]),
        lambda optim, x: optim.SGD([{"params": x}, {"params": x}]),
        lambda optim, x: optim.SGD([x], lr=-1),
        lambda optim, x: optim.SGD([x], momentum=-1),
        lambda optim, x: optim.SGD([x], nesterov=True),
        lambda optim, x: optim.SGD([x]).add_param_group([x]),
        lambda optim, x: optim.Adam([x], lr=float("nan")),
        lambda optim, x: optim.Adam([x], betas=(0.9, 1.0)),
        lambda optim, x: optim.AdamW([x], weight_decay=-1),
        lambda optim, x: optim.SGD([("x", x)]).add_param_group({"params": [x.detach()]}),
        lambda optim, x: optim.Adadelta([x], rho=1.5),
        lambda optim, x: optim.Adafactor([x], d=0.5),
        lambda optim, x: optim.Adafactor([x], beta2_decay=0.5),
        lambda optim, x: optim.Adagrad([x], lr_decay=-1),
        lambda optim, x: optim.LBFGS([{"params": x}, {"params": x.detach()}]),
        lambda optim, x: optim.Muon([x]),
        lambda optim, x: optim.NAdam([x], betas=(-1, 0.5)),
        lambda optim, x: optim.RMSprop([x], lr=x.new_ones(2)),
        lambda optim, x: optim.Rprop([x], etas=(1.2, 0.5)),
    ],
)
def test_errors_are_pytorchs(make):
    with pytest.raises((TypeError, ValueError)) as expected:
        make(torch.optim, torch.ones(1, requires_grad=True))
    with pytest.raises(expected.type):
        make(flow.optim, flow.ones(1, requires_grad=True))


def test_a_global_model_trains_and_resumes_like_a_local_one():
    launch = [sys.executable, "-m", "fluvial.distributed.launch", "--nproc_per_node", "2", __file__]
    subprocess.run(launch, check=True, timeout=120)


def train_on_two_ranks(name, options, mode):
    nn, placement = flow.nn, flow.placement("cpu", [0, 1])
    flow.manual_seed(0)
    local = nn.Sequential(nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6))
    local[4].weight = local[2].weight
    spread = copy.deepcopy(local).to_global(placement, flow.sbp.broadcast)
    spread[2].to_global(sbp=flow.sbp.split(0))
    optimizers = {model: getattr(flow.optim, name)(model.parameters(), 0.01, **options) for model in (local, spread)}

    def step(model, x):
        loss = model(x).square().mean()
        loss.backward()
        optimizers[model].step()
        optimizers[model].zero_grad()
        return loss.detach()

    x, spread_step = flow.randn(8, 4), MODES[mode](lambda x: step(spread, x))
    for _ in range(2):
        for _ in range(3):
            close(spread_step(flow.tensor(x.tolist(), placement=placement, sbp=flow.sbp.split(0))), step(local, x))
        step(local, x)
        spread.load_state_dict(local.state_dict())
        optimizers[spread].load_state_dict(optimizers[local].state_dict())
    assert spread[4].weight is spread[2].weight and "sbp=(fluvial.sbp.split(dim=0),)" in repr(spread[4].weight)
    with pytest.raises(NotImplementedError, match="Gather"):
        flow.save(spread.state_dict(), io.BytesIO())
    assert spread.to_local()[4].weight.shape == (3, 6)


if __name__ == "__main__":
    for mode in "eager", "static":
        for case in CASES[2], CASES[5], CASES[-1]:
            train_on_two_ranks(*case, mode)
