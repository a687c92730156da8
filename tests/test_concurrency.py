"""Threads, child processes, and many processes on one kernel cache."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import fluvial as flow
from fluvial import nn
from fluvial.core import caches
from tests.test_interrupts import step_for

MODES = "eager", "compiled", "static", "whole step", "graph"


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(flow.linspace(-1, 1, 24 * 24).reshape(24, 24))

    def forward(self, x):
        return nn.functional.layer_norm(nn.functional.gelu(x @ self.weight), (24,)).softmax(-1).square().sum()


def train(mode):
    model = Model()
    step = step_for(mode, model, flow.optim.Adam(model.parameters(), 0.01))
    return [step(flow.arange(rows * 24.0).sin().view(rows, 24)).item() for rows in (3, 900, 5, 3, 900, 7)]


@pytest.fixture
def restless_threads():
    interval, threads = sys.getswitchinterval(), flow.get_num_threads()
    sys.setswitchinterval(1e-5)
    flow.set_num_threads(3)
    yield
    sys.setswitchinterval(interval)
    flow.set_num_threads(threads)


def test_threads_train_in_every_mode_while_plans_are_made_and_dropped(restless_threads, monkeypatch):
    expected = [train(mode) for mode in MODES]
    monkeypatch.setattr(caches._Budget, "limit", 400_000)
    with ThreadPoolExecutor(len(MODES)) as threads:
        assert list(threads.map(train, MODES * 2)) == expected * 2


def test_threads_share_a_compiled_model_and_add_to_its_gradient(restless_threads):
    model, x = Model(), flow.randn(50, 24)
    model(x).backward()
    once, variants = model.weight.grad.clone(), (model, flow.compile(model), flow.compile(model, static=True))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda variant: variant(x).backward(), variants * 20))
    flow.testing.assert_close(model.weight.grad, once * 61, atol=1e-3, rtol=1e-4)


def draw_and_train(mode):
    flow.manual_seed(1)
    return flow.rand(3).tolist(), train(mode)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(("method", "children"), [("fork", 12), ("spawn", 1), ("forkserver", 1)])
def test_children_work_whatever_the_other_threads_were_doing(method, children, restless_threads):
    expected, stop = draw_and_train("compiled"), threading.Event()

    def keep_busy():
        while not stop.is_set():
            train("whole step")
            [flow.rand(1, generator=flow.Generator()) for _ in range(300)]

    with ThreadPoolExecutor(1) as threads:
        busy = threads.submit(keep_busy)
        try:
            for _ in range(children):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply_async(draw_and_train, ["compiled"]).get(120) == expected
        finally:
            stop.set()
        busy.result()


def test_many_processes_fill_one_kernel_cache(tmp_path):
    code = "import fluvial as flow; print(flow.ones(300_000).exp().log().sum().round().item())"
    environment = os.environ | {"FLUVIAL_CACHE_DIR": str(tmp_path)}
    jobs = [subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE) for _ in range(6)]
    assert [job.communicate(timeout=120)[0] for job in jobs] == [b"300000.0\n"] * 6
    assert not list(tmp_path.glob("*.partial"))
    without_compiler = "from fluvial.backends.llvm import jit; jit.optimized = None; " + code
    assert subprocess.check_output([sys.executable, "-c", without_compiler], env=environment) == b"300000.0\n"


def test_an_idle_process_uses_no_processor(restless_threads):
    train("eager")
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.15  # a spinning worker would use it all
