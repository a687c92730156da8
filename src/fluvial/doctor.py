"""Print what fluvial finds on this machine, and check that it works here."""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

import fluvial
from fluvial import cuda, ops
from fluvial.backends import resources
from fluvial.backends.cuda import runtime
from fluvial.backends.llvm import disk_cache
from fluvial.backends.llvm.pool import get_num_threads
from fluvial.backends.llvm.processor import host
from fluvial.graph import compile

_SECONDS_FOR_A_CHILD = 120
_NAME_THE_MPI = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(*MPI.Get_library_version().splitlines()[0].split())
"""
_SUM_OVER_RANKS = """
import fluvial as flow
whole = flow.arange(5.0).to_global(flow.placement("cpu", [0, 1]), flow.sbp.broadcast)
assert whole.to_global(sbp=flow.sbp.split(0)).sum().item() == 10
"""


def _output_of_python(*arguments: str) -> str:
    """In a child, since a broken MPI can end its process."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=_SECONDS_FOR_A_CHILD)
    if done.returncode:
        raise RuntimeError(done.stderr.strip() or f"exit status {done.returncode}")
    return done.stdout.strip()


def _dependencies() -> str:
    required = [line for line in metadata.requires("fluvial") or () if "extra ==" not in line]
    return ", ".join(f"{name} {metadata.version(name)}" for name in (re.split(r"[^\w-]", line)[0] for line in required))


def _gpus() -> str:
    count, reason = runtime.census()
    if not count:
        return f"not available: {reason}"
    return f"CuPy {runtime.cupy().__version__}, on " + ", ".join(map(cuda.get_device_name, range(count)))


def _kernel_cache() -> str:
    folder = disk_cache.folder()
    if folder is None:
        return "none, so every process compiles anew. Set FLUVIAL_CACHE_DIR."
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return f"{folder} cannot be written to, so every process compiles anew. Set FLUVIAL_CACHE_DIR."
    return f"{folder}, {sum(file.stat().st_size for file in folder.glob('*_*')) / 1e6:.1f} MB"


_FACTS: dict[str, Callable[[], str]] = {
    "fluvial": lambda: f"{fluvial.__version__}, in {Path(fluvial.__file__).parent}",
    "Python": lambda: f"{platform.python_implementation()} {platform.python_version()}, on {platform.platform()}",
    "dependencies": _dependencies,
    "instruction set": lambda: f"{host().instruction_set} ({host().name})",
    "threads": lambda: f"{get_num_threads()}, on {resources.usable_cores()} usable cores",
    "memory": lambda: f"{resources.usable_memory() / 1e9:.1f} GB usable",
    "MPI": lambda: _output_of_python("-c", _NAME_THE_MPI),
    "CUDA": _gpus,
    "kernel cache": _kernel_cache,
}


def _check_a_gradient(device: str, is_compiled: bool) -> None:
    array = np.random.default_rng(0).standard_normal((67, 67), np.float32) / 8
    x = ops.tensor(array, device=device, requires_grad=True)
    compile(lambda: (x @ x).tanh().sum(), disable=not is_compiled)().backward()
    slope = 1 - np.tanh(array @ array) ** 2
    np.testing.assert_allclose(ops.as_tensor(x.grad).numpy(force=True), slope @ array.T + array.T @ slope, atol=1e-2)


def _check_two_ranks() -> None:
    launcher = "-m", "fluvial.distributed.launch", "--nproc_per_node", "2", "--no_python"
    _output_of_python(*launcher, sys.executable, "-c", _SUM_OVER_RANKS)


def _timed(check: Callable[..., None], *args: object) -> Callable[[], str]:
    def timed() -> str:
        start = time.monotonic()
        check(*args)
        return f"ok ({time.monotonic() - start:.1f} s)"

    return timed


def run() -> int:
    """Returns the exit status."""
    checks = {
        "eager": _timed(_check_a_gradient, "cpu", False),
        "compiled": _timed(_check_a_gradient, "cpu", True),
        "two ranks": _timed(_check_two_ranks),
    }
    if cuda.is_available():
        checks["GPU"] = _timed(_check_a_gradient, "cuda", True)
    status = 0
    for name, find_out in (_FACTS | {f"test: {name}": check for name, check in checks.items()}).items():
        try:
            finding = find_out()
        except Exception as failure:
            finding, status = f"FAILED: {type(failure).__name__}: {failure}", 1
        print(f"{name:17}{finding}", flush=True)
    return status
