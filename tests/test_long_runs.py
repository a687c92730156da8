import gc
import subprocess
import sys
import tracemalloc
import weakref
from pathlib import Path

import pytest

import fluvial as flow
from fluvial import nn
from fluvial.compiler.recorder import Recorder
from fluvial.core import caches
from tests.test_programs import MODES

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("mode", MODES)
def test_memory_is_flat_over_ten_thousand_steps_without_the_collector(mode):
    model, x = nn.Sequential(nn.Linear(2, 8), nn.GELU(), nn.Linear(8, 1)), flow.randn(4, 2, requires_grad=True)
    optimizer = flow.optim.Adam(model.parameters())
    loss_of = MODES[mode](lambda x: flow.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().mean())

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            loss_of(x).backward()
            optimizer.step()
        return sys.getallocatedblocks()

    gc.disable()
    try:
        warm = train(2500)  # fills CPython's free lists
        assert train(10_000) - warm < 1000  # one leaked object a step would be ten times that
    finally:
        gc.enable()


def test_the_pinn_example_solves_its_equation(tmp_path):
    command = [sys.executable, ROOT / "examples/pinn.py", "--steps", "1500", "--plot", tmp_path / "error.png"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert float(done.stdout.split()[2]) < 2e-3
    assert (tmp_path / "error.png").read_bytes().startswith(b"\x89PNG")


def test_static_plans_keep_few_dropped_models_alive(monkeypatch):
    monkeypatch.setattr(caches._Budget, "limit", 16 << 20)
    run, x, weights = flow.compile(lambda model, x: model(x), static=True), flow.ones(1, 512), weakref.WeakSet()
    for _ in range(40):
        run(model := nn.Linear(512, 512), x)
        weights.add(model.weight._storage)
    gc.collect()
    assert len(weights) <= 17


@pytest.mark.parametrize("op", [nn.Upsample(100_000, mode="linear"), nn.MaxPool1d(3, 1)])
def test_tables_for_long_signals_go_with_their_plans(op):
    op(flow.ones(1, 1, 100_000))
    tracemalloc.start()
    try:
        for extra in range(1, 9):
            op(flow.ones(1, 1, 100_000 + extra))
        caches.forget_plans()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 10e6  # each length's tables take over 2 MB
    finally:
        tracemalloc.stop()


def test_tensors_that_die_at_one_address_neither_collide_nor_get_confused_in_a_recording():
    def chain(x):
        for step in range(2000):
            x = (x * 2 - x) + flow.tensor([step % 2])  # a constant, which may take a dead tensor's address
        return x

    recorder = Recorder()
    result = recorder.during(lambda: chain(flow.zeros(1)))
    assert len(set(map(hash, recorder.made))) == len(recorder.made)
    recorder.flush()
    assert result.item() == 1000
