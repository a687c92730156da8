"""The launcher starts jobs, and ends them however they fail."""

import os
import signal
import subprocess
import time

import pytest

from fluvial.backends.llvm.pool import usable_cores
from tests.distributed.launching import command, launch

PROLOGUE = """
import os, signal, sys, time
import fluvial as flow
rank = flow.env.get_rank()
x = flow.ones(4, placement=flow.placement.all("cpu"), sbp=flow.sbp.split(0))
print("pid", os.getpid(), flush=True)
x.sum().item()
"""


@pytest.fixture
def script(tmp_path):
    def write(body):
        (path := tmp_path / "script.py").write_text(PROLOGUE + body)
        return path

    return write


def assert_gone(lines):
    pids = [line.split()[1] for line in lines if line.startswith("pid")]
    assert len(pids) == 2
    for _ in range(200):
        states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True, text=True).stdout
        if all(state.startswith("Z") for state in states.split()):
            return
        time.sleep(0.05)
    pytest.fail(f"processes {pids} are still running")


def test_ranks_get_their_arguments_streams_and_share_of_the_cores(script):
    body = "print(rank, flow.env.get_world_size(), flow.get_num_threads(), sys.argv[1:], sys.stdin.read(), 'é—')\n"
    body += "x.softmax(0)"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"PATH": os.defpath, "FLUVIAL_LOG_BOXING": "1", "PYTHONUTF8": "1"}
    done = launch(2, script(body), "-m", "a b", env=environment, input="hello", encoding="utf-8")
    threads = max(usable_cores() // 2, 1)
    assert done.returncode == 0
    assert sorted(line for line in done.stdout.splitlines() if not line.startswith("pid")) == [
        f"0 2 {threads} ['-m', 'a b'] hello é—",
        f"1 2 {threads} ['-m', 'a b']  é—",
    ]
    assert "Max converts float32[4] from fluvial.sbp.split(dim=0) to fluvial.sbp.broadcast: 16 bytes" in done.stderr


@pytest.mark.parametrize(
    "fault,message",
    [
        ("raise ValueError('a fault')", "ValueError: a fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "a rank died"),
        ("sys.exit()", "waiting for rank 1, which has finished"),
    ],
    ids=["raises", "dies", "leaves"],
)
def test_one_rank_failing_ends_the_job(script, fault, message):
    done = launch(2, script(f"if rank == 1: {fault}\nprint(x)"))
    assert done.returncode == 1 and done.stderr.count(message) == 1
    assert_gone(done.stdout.splitlines())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_ending_the_launcher_ends_the_ranks(script, number):
    with subprocess.Popen(command(2, script("time.sleep(600)")), stdout=subprocess.PIPE, text=True) as launcher:
        lines = [launcher.stdout.readline() for _ in range(2)]
        launcher.send_signal(number)
        assert launcher.wait(30) != 0
    assert_gone(lines)


def test_flags_that_are_not_implemented_are_refused(script):
    done = launch(2, "--nnodes=2", script(""))
    assert done.returncode == 2 and "--nnodes" in done.stderr and not done.stdout
