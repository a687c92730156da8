"""Ctrl-C, at seeded points of a first step and of a later one, leaves everything working."""

import copy
import inspect
import random
import signal
import sys
from multiprocessing.connection import Connection

import pytest

import fluvial as flow
from fluvial import nn
from fluvial.compiler import program
from fluvial.core.caches import forget_plans
from fluvial.core.state import state
from fluvial.utils.checkpoint import checkpoint
from fluvial.utils.data import pool
from tests.ops.checks import RUNS_EVERYTHING, SEED

POINTS = 150 if RUNS_EVERYTHING else 6


class Model(nn.Module):
    """It keeps a tensor that its first call makes."""

    def __init__(self):
        super().__init__()
        self.layers, self.ramp = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3)), None

    def forward(self, x):
        if self.ramp is None:
            self.ramp = flow.arange(3.0)
        return (self.layers(x) + self.ramp).log_softmax(1).square().mean()


class Training(nn.Graph):
    def __init__(self, model, optimizer):
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self, x):
        loss = self.model(x)
        loss.backward()
        return loss


def step_for(mode, model, optimizer):
    forward = flow.compile(model, static=mode == "static", disable=mode not in ("compiled", "static"))

    def step(x):
        optimizer.zero_grad()
        loss = forward(x)
        loss.backward()
        optimizer.step()
        return loss

    return Training(model, optimizer) if mode == "graph" else flow.compile(step, disable=mode != "whole step")


def count_calls(function, interrupt_at=None, even_exits=False):
    """Python looks for signals as a function starts, and after a builtin returns."""
    count = 0

    def on_event(frame, event, _):
        nonlocal count
        # No `with` statement, in any library, survives one that lands just as its `__exit__` starts.
        starts = event == "call" and frame.f_lasti < 4 and (even_exits or frame.f_code.co_name != "__exit__")
        starts &= not frame.f_code.co_flags & inspect.CO_GENERATOR  # it may only be being closed
        if starts or event == "c_return":
            count += 1
            if count == interrupt_at:
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(on_event)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


@pytest.fixture(autouse=True)
def default_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts without it
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # when it lands in a finalizer
@pytest.mark.parametrize("earlier_steps", [0, 3])
@pytest.mark.parametrize("mode", ["eager", "compiled", "static", "whole step", "graph"])
def test_training_goes_on_after_an_interrupt(mode, earlier_steps):
    x, rng, interrupted = flow.randn(6, 4), random.Random(SEED), 0

    def prepared():
        forget_plans()
        model = Model()
        optimizer = flow.optim.Adam(model.parameters(), 0.01)
        step = step_for(mode, model, optimizer)
        for _ in range(earlier_steps):
            step(x)
        return model, optimizer, lambda: step(x)

    prepared()[2]()
    calls = count_calls(prepared()[2])
    for point in (rng.randrange(1, calls) for _ in range(POINTS)):
        model, optimizer, step = prepared()
        try:
            count_calls(step, point)
        except KeyboardInterrupt:
            interrupted += 1
        assert state.recorder is None and flow.is_grad_enabled(), point
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, point
        twin, its_optimizer = copy.deepcopy((model, optimizer))
        for _ in range(2):
            flow.testing.assert_close(step(), step_for("eager", twin, its_optimizer)(x), atol=1e-2, rtol=0)
    assert interrupted >= POINTS / 2


@pytest.mark.parametrize("presses", [1, 2])
def test_only_the_first_interrupt_waits_for_the_compiler(presses, monkeypatch):
    def interrupted_fuse(graph):
        monkeypatch.undo()
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        return program.fuse(graph)

    weight = flow.ones(3, requires_grad=True)
    step = flow.compile(lambda: (weight * 2).sum().backward())
    forget_plans()
    monkeypatch.setattr(program, "fuse", interrupted_fuse)
    with pytest.raises(KeyboardInterrupt):
        step()
    step()
    assert weight.grad.tolist() == [4 if presses == 1 else 2] * 3


def test_no_interrupt_of_an_eager_step_is_lost_or_leaves_grad_off():
    weight = flow.ones(1 << 14, requires_grad=True)  # large enough for the caching allocator

    def step():
        weight.grad = None
        (weight * 2).sum().backward()
        checkpoint(flow.sin, weight)
        nn.utils.clip_grad_value_(weight, 1.0)

    step()
    for point in range(1, count_calls(step, even_exits=True) - 1):
        with pytest.raises(KeyboardInterrupt):
            count_calls(lambda: [step(), step()], point, even_exits=True)
        assert flow.is_grad_enabled() and not state.observers, point


def test_persistent_workers_give_the_right_batches_after_an_interrupt(monkeypatch):
    loader = flow.utils.data.DataLoader(range(6), 2, num_workers=1, persistent_workers=True, collate_fn=list)
    send, epoch = Connection.send, iter(loader)

    def interrupted_send(pipe, task):
        monkeypatch.undo()
        send(pipe, task)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Connection, "send", interrupted_send)
    with pytest.raises(KeyboardInterrupt):
        next(epoch)
    assert list(loader) == [[0, 1], [2, 3], [4, 5]]


def test_persistent_workers_that_an_interrupt_caught_starting_are_replaced(monkeypatch):
    loader = flow.utils.data.DataLoader(range(2), 2, num_workers=1, persistent_workers=True, collate_fn=list)
    epoch = iter(loader)

    def interrupted_wait(*_):
        monkeypatch.undo()
        loader._pool.processes[0].kill()
        raise KeyboardInterrupt

    monkeypatch.setattr(pool, "wait", interrupted_wait)
    with pytest.raises(KeyboardInterrupt):
        next(epoch)
    assert list(loader) == [[0, 1]]
