"""Learning-rate schedules and weight averaging, against PyTorch's."""

import copy
import warnings

import numpy as np
import pytest
import torch

import fluvial as flow


def sequential(s, o, **options):
    return s.SequentialLR(
        o, [s.LinearLR(o, 0.2), s.ExponentialLR(o, 0.8), s.CosineAnnealingLR(o, 4)], [3, 7], **options
    )


SIMPLE = [
    ("StepLR", 3, 0.5),
    ("MultiStepLR", [0, 2, 2, 9], 0.5),
    ("ExponentialLR", 0.9),
    ("ConstantLR", 0.25, 6),
    ("LinearLR", 0.1, 0.8, 7),
    ("PolynomialLR", 8, 2.0),
    ("CosineAnnealingLR", 3, 0.01),
    ("LambdaLR", [lambda step: 1 / (step + 1), lambda step: 0.9**step]),
    ("MultiplicativeLR", lambda step: 1 - step / 50),
    ("CosineAnnealingWarmRestarts", 3, 1, 0.01),
    ("CosineAnnealingWarmRestarts", 2, 2),
    ("CyclicLR", 0.01, [0.1, 0.2], 2, 3),
    ("CyclicLR", 0.01, 0.1, 2, None, "triangular2"),
    ("CyclicLR", 0.01, 0.1, 3, 1, "exp_range", 0.9),
    ("CyclicLR", 0.01, 0.1, 2, 2, "custom", 1.0, lambda cycle: 1 / cycle),
    ("OneCycleLR", [1.0, 0.5], 14),
    ("OneCycleLR", 1.0, None, 3, 5, 0.25, "linear", True, 0.8, [0.9, 0.99], 10, 100, True),
]
MAKERS = [lambda s, o, row=row, **options: getattr(s, row[0])(o, *row[1:], **options) for row in SIMPLE]
COMBINED = {
    "sequential": sequential,
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.CosineAnnealingLR(o, 4), s.StepLR(o, 2, 0.9)]),
}
NAMES = [row[0] for row in SIMPLE]
each_simple = pytest.mark.parametrize("make", MAKERS, ids=NAMES)
each = pytest.mark.parametrize("make", [*MAKERS, *COMBINED.values()], ids=[*NAMES, *COMBINED])


def optimizer_of(lib, name="SGD"):
    return getattr(lib.optim, name)([{"params": [lib.ones(1)]}, {"params": [lib.ones(1)], "lr": 0.05}], lr=0.5)


def start(lib, make, name="SGD"):
    return make(lib.optim.lr_scheduler, optimizer_of(lib, name))


def history(schedule, arguments):
    """The rates and momenta before each step, and after the last."""
    rows = []
    for args in [*arguments, None]:
        groups = schedule.optimizer.param_groups
        rows.append([[g["lr"], g.get("momentum") or g.get("betas", [0])[0]] for g in groups])
        assert schedule.get_last_lr() == [g["lr"] for g in groups]
        if args is not None:
            schedule.optimizer.step()
            schedule.step(*args)
    return rows


def same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-14)


@each
@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_rates_match_pytorch(make, name):
    ours, theirs = start(flow, make, name), start(torch, make, name)
    same(history(ours, [()] * 14), history(theirs, [()] * 14))
    assert ours.optimizer.param_groups[0].keys() == theirs.optimizer.param_groups[0].keys()


@each_simple
@pytest.mark.filterwarnings("ignore:The epoch parameter")
def test_jumps_match_pytorch(make):
    jumps = [(4,), (), (11,), (2.5,), (0,)]
    same(history(start(flow, make), jumps), history(start(torch, make), jumps))


@each
@pytest.mark.parametrize("libs", [(flow, flow), (flow, torch), (torch, flow)], ids=["own", "to_torch", "from_torch"])
def test_state_dicts_resume(make, libs, tmp_path):
    first, second = (start(lib, make) for lib in libs)
    history(first, [()] * 5)
    saved = copy.deepcopy([first.optimizer.state_dict(), first.state_dict()])
    if libs == (flow, flow):
        flow.save(saved, tmp_path / "state")
        saved = flow.load(tmp_path / "state")
    second.optimizer.load_state_dict(saved[0])
    second.load_state_dict(saved[1])
    same(history(second, [()] * 6), history(first, [()] * 6))


@each_simple
def test_last_epoch_resumes_as_in_pytorch(make):
    def resumed(lib):
        first = start(lib, make)
        history(first, [()])
        return history(make(lib.optim.lr_scheduler, first.optimizer, last_epoch=0), [()] * 6)

    same(resumed(flow), resumed(torch))


@pytest.mark.parametrize(
    ("make", "done"), [(sequential, 5), (MAKERS[1], 2), (MAKERS[0], 3), (MAKERS[3], 6), (MAKERS[10], 9)]
)
def test_last_epoch_continues_the_same_schedule(make, done):
    whole, first = history(start(flow, make), [()] * 14), start(flow, make)
    history(first, [()] * done)
    same(history(make(flow.optim.lr_scheduler, first.optimizer, last_epoch=done - 1), [()] * (14 - done)), whole[done:])


def test_combined_schedules_nest():
    def make(s, o):
        decay = s.ChainedScheduler([s.ExponentialLR(o, 0.5), s.ConstantLR(o, 0.5, 2)])
        return s.SequentialLR(o, [s.LinearLR(o, 0.5, total_iters=2), decay], [2])

    same([row[0][0] for row in history(start(flow, make), [()] * 4)], [0.25, 0.375, 0.25, 0.125, 0.125])


@pytest.mark.parametrize(
    "options",
    [{"cooldown": 1, "min_lr": [0.01, 0.02]}, {"mode": "max", "threshold_mode": "abs", "threshold": 0.3, "eps": 0.01}],
)
def test_plateau(options):
    metrics = [(value,) for value in np.random.default_rng(0).normal(size=30)]
    schedules = (
        start(lib, lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, **options)) for lib in (flow, torch)
    )
    same(*(history(schedule, metrics) for schedule in schedules))


@pytest.mark.parametrize("args", [(0.1, 4), ([0.1, 0.2], 3, "linear"), (0.1, 0)])
def test_swa_rates(args):
    same(*(history(lib.optim.swa_utils.SWALR(optimizer_of(lib), *args), [()] * 6) for lib in (flow, torch)))


def test_a_graph_follows_its_schedule_and_a_tensor_rate_stays_one_tensor():
    model, rate = flow.nn.Linear(1, 1), flow.tensor(1.0)
    optimizer, before = flow.optim.SGD(model.parameters(), lr=rate), model.bias.item()

    class Step(flow.nn.Graph):
        def build(self):
            model.bias.sum().backward()

    step = Step()
    step.add_optimizer(optimizer, lr_sch=flow.optim.lr_scheduler.ExponentialLR(optimizer, 0.5))
    with warnings.catch_warnings(action="error"):
        for _ in range(3):
            step()
    assert model.bias.item() == pytest.approx(before - 1.75) and rate.item() == 0.125


def test_stepping_the_schedule_first_warns():
    with pytest.warns(UserWarning, match="before"):
        start(flow, MAKERS[0]).step()


@pytest.mark.parametrize(
    "make",
    [
        lambda s, o: s.StepLR(None, 1),
        lambda s, o: s.StepLR(o, 1, last_epoch=3),
        lambda s, o: s.LambdaLR(o, [abs]),
        lambda s, o: s.MultiplicativeLR(o, 0.5),
        lambda s, o: s.LinearLR(o, 0),
        lambda s, o: s.CosineAnnealingWarmRestarts(o, 2.5),
        lambda s, o: s.CyclicLR(o, 0.1, 1, mode="round"),
        lambda s, o: s.OneCycleLR(o, 1),
        lambda s, o: history(s.OneCycleLR(o, 1, 5), [()] * 6),
        lambda s, o: s.ReduceLROnPlateau(o, factor=1),
        lambda s, o: s.SequentialLR(o, [s.ConstantLR(o)], [1]),
        lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]),
    ],
)
def test_errors_are_pytorchs(make):
    with pytest.raises((TypeError, ValueError, KeyError)) as expected:
        start(torch, make)
    with pytest.raises(expected.type):
        start(flow, make)


@pytest.mark.parametrize(
    "options",
    [
        lambda swa: {},
        lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.7), "use_buffers": True},
        lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)},
    ],
)
def test_averaged_models(options):
    def averaged(lib):
        swa, rng = lib.optim.swa_utils, np.random.default_rng(0)
        model = lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.BatchNorm1d(3))
        average = swa.AveragedModel(model, **options(swa))
        batches = [(lib.tensor(rng.normal(size=(4, 2))).float(), None) for _ in range(3)]
        for batch, _ in batches:
            for param in model.parameters():
                param.detach().copy_(lib.tensor(rng.normal(size=param.shape)))
            model(batch)
            average.update_parameters(model)
        before = copy.deepcopy(average.state_dict())
        swa.update_bn(batches, average.eval())
        assert not average.training and average.module[1].momentum == 0.1
        return before, average.state_dict()

    for ours, theirs in zip(averaged(flow), averaged(torch)):
        assert list(ours) == list(theirs)
        for name in ours:
            np.testing.assert_allclose(ours[name].numpy(), theirs[name].numpy(), atol=1e-5)
