import gc
import subprocess
import sys
from pathlib import Path

import pytest

import fluvial as flow
from fluvial import nn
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
