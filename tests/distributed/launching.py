import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def command(ranks, *program):
    return [sys.executable, "-m", "fluvial.distributed.launch", "--nproc_per_node", str(ranks), *map(str, program)]


def launch(ranks, *program, timeout=900, **options):
    return subprocess.run(
        command(ranks, *program), capture_output=True, text=True, timeout=timeout, cwd=ROOT, **options
    )


PROLOGUE = """
import os, signal, subprocess, sys, time
import numpy as np
import fluvial as flow
from fluvial.distributed import transport
rank = flow.env.get_rank()
x = flow.ones(4, placement=flow.placement.all("cpu"), sbp=flow.sbp.split(0))
def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")
say("pid", os.getpid(), os.getppid())
x.sum().item()
"""


def script(folder, body):
    """A program that starts by saying which processes it has, and by meeting the other ranks."""
    (path := folder / "script.py").write_text(PROLOGUE + body)
    return path


def said(output):
    return sorted(line for line in output.splitlines() if not line.startswith("pid"))


def assert_gone(output, ranks=2):
    lines = [line for line in output.splitlines() if line.startswith("pid")]
    assert len(lines) >= ranks
    pids = ",".join(pid for line in lines for pid in line.split()[1:])
    for _ in range(200):
        states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True).stdout
        if all(state.startswith("Z") for state in states.split()):
            return
        time.sleep(0.05)
    raise AssertionError(f"processes {pids} are still running")
