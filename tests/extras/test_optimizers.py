"""OneFlow's optimizers and schedules, against their formulas."""

import copy

import numpy as np
import pytest
from numpy.linalg import norm

import fluvial as flow
from fluvial.extras import optim
from fluvial.optim import lr_scheduler

GRADIENTS = np.array([[[1, -2], [0, 0]], [[0, 0], [0, 0]], [[0, 3], [0.5, 1]], [[0, 0], [-4, 0.1]]])


def sgdw(w, g, s, t):
    s["m"] = 0.9 * s["m"] + g
    return w - 0.1 * s["m"] - 0.1 * 0.01 * w


def lars(w, g, s, t):
    rate = 0.1 * (0.5 * norm(w) / (1e-9 + norm(g) + 0.01 * norm(w)) if norm(g) else 1)
    s["m"] = 0.9 * s["m"] - rate * g
    return w + s["m"] - rate * 0.01 * w


def moments(g, s, rows=slice(None)):
    s["m"][rows], s["v"][rows] = (0.9 * s["m"] + 0.1 * g)[rows], (0.999 * s["v"] + 0.001 * g * g)[rows]
    return s["m"], s["v"]


def lamb(w, g, s, t, decoupled=True):
    m, v = moments(g + (not decoupled) * 0.01 * w, s)
    u = m / (1 - decoupled * 0.9**t) / (np.sqrt(v / (1 - decoupled * 0.999**t)) + 1e-8)
    return w - 0.1 * norm(w) / norm(u) * (u + decoupled * 0.01 * w)


def lazy_adam(w, g, s, t):
    m, v = moments(g, s, g.any(1))
    return w - g.any(1, keepdims=True) * 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)


def uncorrected_adamw(w, g, s, t):
    m, v = moments(g, s)
    return w - 0.1 * (m / (np.sqrt(v) + 1e-8) + 0.01 * w)


def clipped_and_regularized(w, g, s, t):
    return w - 0.1 * (g * 2 / max(norm(g), 2) + 0.01 * np.sign(w) + 0.02 * w)


RULES = {
    sgdw: lambda p: optim.SGDW(p, 0.1, weight_decay=0.01),
    lars: lambda p: optim.LARS(p, 0.1, lars_coefficient=0.5, weight_decay=0.01),
    lamb: lambda p: flow.optim.LAMB(p, 0.1, weight_decay=0.01),
    lambda *a: lamb(*a, False): lambda p: optim.LAMB(
        p, 0.1, weight_decay=0.01, adam_w_mode=False, do_bias_correction=False
    ),
    lazy_adam: lambda p: optim.LazyAdam(p, 0.1),
    uncorrected_adamw: lambda p: flow.optim.AdamW(p, 0.1, do_bias_correction=False),
    clipped_and_regularized: lambda p: optim.CombinedOptimizer([flow.optim.SGD(p, 0.1)], clip_norm=2, l1=0.01, l2=0.02),
}


class Step(flow.nn.Graph):
    def __init__(self, optimizer):
        super().__init__()
        self.add_optimizer(optimizer)
        self.traces = []

    def build(self, gradient):
        self.traces.append(None)
        (self._optimizers[0][0].param_groups[0]["params"][0] * gradient).sum().backward()


@pytest.mark.parametrize("mode", ["eager", "graph", "reloaded"])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_an_optimizer_follows_its_formula(rule, mode):
    w, state = np.array([[3.0, 4.0], [-1.0, 2.0]]), {"m": np.zeros((2, 2)), "v": np.zeros((2, 2))}
    weight = flow.nn.Parameter(flow.tensor(w))
    graph = Step(optimizer := RULES[rule]([weight]))
    for t, g in enumerate(GRADIENTS, 1):
        if mode == "reloaded":
            saved, optimizer = copy.deepcopy(optimizer.state_dict()), RULES[rule]([weight])
            optimizer.load_state_dict(saved)
        if mode == "graph":
            graph(flow.tensor(g))
        else:
            weight.grad = flow.tensor(g)
            optimizer.step()
        np.testing.assert_allclose(weight.tolist(), w := rule(w, g, state, t), atol=1e-6)
    assert len(graph.traces) <= 2


@pytest.mark.parametrize(
    "make,gradient,expected",
    [
        (RULES[sgdw], [1, -2], [2.897, 4.196]),
        (lambda p: optim.LARS(p, 1, lars_coefficient=0.001, weight_decay=0.01), [1, -2], [2.997747, 4.004287]),
        (RULES[lamb], [1, -2], [2.635840, 4.339411]),
        (RULES[lazy_adam], [1, 0], [2.9, 4]),
    ],
)
def test_a_first_step(make, gradient, expected):
    weight = flow.tensor([3.0, 4.0], requires_grad=True)
    weight.grad = flow.tensor(gradient, dtype=flow.float32)
    make([weight]).step()
    np.testing.assert_allclose(weight.tolist(), expected, atol=1e-6)


def test_a_combined_optimizer_serves_a_schedule_and_a_scaler():
    a, b = (flow.zeros(1, requires_grad=True) for _ in range(2))
    parts = [flow.optim.SGD([a], lr=1.0), optim.SGDW([b], lr=2.0, momentum=0)]
    both, scaler, scales = optim.CombinedOptimizer(parts), flow.GradScaler("cpu", 8, growth_interval=2), []
    schedule = lr_scheduler.ExponentialLR(both, 0.5)
    for slope in 1, 1, flow.inf:
        both.zero_grad()
        scaler.scale(a + slope * b).backward()
        scaler.step(both), scaler.update(), schedule.step(), scales.append(scaler.get_scale())
    assert (a.item(), b.item(), scales) == (-1.5, -3, [8, 16, 8])
    with pytest.raises(ValueError, match="more than one"):
        optim.CombinedOptimizer([*parts, flow.optim.SGD([a])])
    with pytest.raises(TypeError, match="not combined"):
        optim.CombinedOptimizer([both])


def test_a_static_scale_stays_and_groups_are_clipped_apart():
    a, b, c = (flow.zeros(1, requires_grad=True) for _ in range(3))
    optimizer = flow.optim.SGD([{"params": [a, b], "clip_grad_max_norm": 1}, {"params": [c]}], lr=1)
    scaler = flow.amp.StaticGradScaler(64)
    scaler.scale(3 * a + 4 * b + 5 * c).backward()
    scaler.unscale_(optimizer), optimizer.clip_grad(), scaler.step(optimizer), scaler.update()
    assert [a.item(), b.item(), c.item(), scaler.get_scale()] == pytest.approx([-0.6, -0.8, -5, 64])


SCHEDULES = [
    (lambda o: optim.ExponentialDecayLR(o, 10, 0.5), {5: 0.707107}),
    (lambda o: optim.ExponentialDecayLR(o, 4, 0.5, staircase=True), {3: 1, 4: 0.5}),
    (lambda o: optim.InverseTimeDecayLR(o, 10, 0.5), {5: 0.8}),
    (lambda o: optim.NaturalExpDecayLR(o, 10, 0.5), {5: 0.778801}),
    (lambda o: optim.PolynomialDecayLR(o, 10), {5: 0.50005, 11: 1e-4}),
    (lambda o: optim.PolynomialDecayLR(o, 4, 0, cycle=True), {0: 0.75, 4: 0, 5: 0.375}),
    (lambda o: lr_scheduler.CosineDecayLR(o, 10), {5: 0.5, 11: 0}),
    (lambda o: optim.LinearCosineDecayLR(o, 10), {5: 0.251}),
    (lambda o: optim.PiecewiseConstantLR(o, [5], [1, 0.1]), {5: 1, 6: 0.1}),
    (lambda o: optim.PiecewiseScalingLR(o, [2, 4], 0.1), {2: 1, 3: 0.1, 5: 0.1}),
    (lambda o: lr_scheduler.WarmupLR(o, 0.2, 10), {0: 0.2, 5: 0.6, 11: 1}),
    (lambda o: optim.WarmupLR(optim.CosineDecayLR(o, 20), 0.2, 10, ramp_to_base=True), {5: 0.6, 10: 0.5}),
    (lambda o: optim.WarmupLR(optim.CosineDecayLR(o, 4), 0.1, 2), {0: 0.1, 1: 0.3, 2: 0.5, 3: 0.146447}),
    (lambda o: optim.WarmupLR(lr_scheduler.ExponentialLR(o, 0.5), 0.2, 2, "constant"), {1: 0.2, 2: 0.25, 4: 0.0625}),
    (lambda o: optim.WarmupLR(lr_scheduler.StepLR(o, 2, 0.5), 0, 2, warmup_prefix=True), {1: 0.5, 3: 1, 4: 0.5}),
]


@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.parametrize("make,expected", SCHEDULES)
def test_a_schedule(make, expected, resumes):
    def fresh():
        return (optimizer := flow.optim.SGD([flow.ones(1)], lr=1.0)), make(optimizer)

    (optimizer, schedule), rates = fresh(), []
    for _ in range(12):
        if resumes:
            saved, (optimizer, schedule) = copy.deepcopy([optimizer.state_dict(), schedule.state_dict()]), fresh()
            optimizer.load_state_dict(saved[0]), schedule.load_state_dict(saved[1])
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step(), schedule.step()
    assert {step: rates[step] for step in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda o: optim.CosineDecayLR(o, 0),
        lambda o: optim.PiecewiseConstantLR(o, [5, 2], [1, 2, 3]),
        lambda o: optim.WarmupLR(o, warmup_method="cosine"),
        lambda o: optim.LAMB(o.param_groups[0]["params"], amsgrad=True),
        lambda o: optim.LARS(o.param_groups[0]["params"], lars_coefficient=-1),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(ValueError, match=r"^\w+: "):
        make(flow.optim.SGD([flow.ones(1)]))
