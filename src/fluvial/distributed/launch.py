"""Run a program on several ranks of this machine:

python -m fluvial.distributed.launch --nproc_per_node 2 train.py --its --own --flags
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from fluvial.backends.llvm.processor import usable_cores

_CLEAN_UP_SECONDS = 3.0  # for ranks that handle a signal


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
    """`mpiexec` only starts the ranks: it garbles their output, and exits with 0 when one of them is killed.

    So the ranks get our own standard streams, and each tells us its exit status over a socket.
    """
    ours, theirs = socket.socketpair()
    inherited = [theirs.detach(), *map(os.dup, range(3))]
    rank = [sys.executable, "-m", "fluvial.distributed.rank_main", ",".join(map(str, inherited)), *program]
    defaults = {"OMP_NUM_THREADS": str(max(usable_cores() // count, 1)), "UCX_TLS": "self,sm"}
    with ours, tempfile.TemporaryFile("w+", errors="replace") as remarks:
        job = subprocess.Popen(
            [_mpiexec(), "-n", str(count), *rank],
            stdin=subprocess.DEVNULL,
            stdout=remarks,
            stderr=remarks,
            pass_fds=inherited,
            env=defaults | os.environ,
            start_new_session=True,  # the ranks, and all that they start, can then be ended together
        )
        try:
            status = _await_ranks(job, ours, count)
        finally:
            _signal_all(job, signal.SIGKILL)
            job.wait()
        if status is None:
            remarks.seek(0)
            print(f"launch: a rank died, so the job was ended. MPI says:\n{remarks.read().strip()}", file=sys.stderr)
    return 1 if status is None else status


def _await_ranks(job: subprocess.Popen[bytes], reports: socket.socket, count: int) -> int | None:
    """The first exit status that is not 0, or else 0. None if a rank ended without giving one."""

    def interrupt(number: int, frame: object) -> None:
        _signal_all(job, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(_CLEAN_UP_SECONDS)
        sys.exit(128 + number)

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, interrupt)
    reports.settimeout(0.02)
    while True:
        has_ended = job.poll() is not None
        try:
            (status,) = reports.recv(1)
        except TimeoutError:
            if has_ended:
                return None if count else 0
        else:
            if status:
                return status
            count -= 1


def _signal_all(job: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job.pid, number)


def _main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    program = ["-m"] * options.module + [options.program, *options.arguments]
    if options.nproc_per_node == 1:
        places = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
        os.execve(sys.executable, [sys.executable, *program], os.environ | places)
    return _run_job(options.nproc_per_node, program)


if __name__ == "__main__":
    sys.exit(_main())
