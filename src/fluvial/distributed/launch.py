"""Run a program on several ranks of this machine:

python -m fluvial.distributed.launch --nproc_per_node 2 train.py --its --own --flags
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from fluvial.backends.llvm.pool import usable_cores

__all__: list[str] = []


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m fluvial.distributed.launch",
        description="Run a program on several ranks of this machine.",
        allow_abbrev=False,
    )
    parser.add_argument("--nproc_per_node", "--nproc-per-node", type=int, default=1, metavar="N", help="how many ranks")
    parser.add_argument("-m", "--module", action="store_true", help="run the program as `python -m` does")
    parser.add_argument("program", help="a script, or with -m a module")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the program")
    options = parser.parse_args(arguments)
    if options.nproc_per_node < 1:
        parser.error(f"--nproc_per_node must be at least 1, but got {options.nproc_per_node}")
    if not options.module and not os.path.exists(options.program):
        parser.error(f"there is no script {options.program!r}")
    return options


def _mpiexec() -> str:
    """The bundled MPICH's launcher for one machine, which unlike the default one opens no TCP port."""
    files = importlib.metadata.files("mpich") or []
    return next(str(file.locate()) for file in files if file.name == "mpiexec.gforker")


def _run_job(count: int, program: list[str]) -> int:
    defaults = {"OMP_NUM_THREADS": str(max(usable_cores() // count, 1)), "UCX_TLS": "self,sm"}
    command = [_mpiexec(), "-n", str(count), sys.executable, "-m", "fluvial.distributed.rank_main", *program]
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    # In a process group of their own, the ranks and all that they start can be ended together.
    job = subprocess.Popen(command, env=defaults | os.environ, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        status = job.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
    return status if status >= 0 else 128 - status


def _main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    program = ["-m"] * options.module + [options.program, *options.arguments]
    if options.nproc_per_node == 1:
        places = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
        os.execve(sys.executable, [sys.executable, *program], os.environ | places)
    return _run_job(options.nproc_per_node, program)


if __name__ == "__main__":
    sys.exit(_main())
