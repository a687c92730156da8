"""The launcher's command line."""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Sequence
from typing import Any


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m fluvial.distributed.launch",
        description="Run a program on several ranks. For several machines, run this once on each, in any order.",
        allow_abbrev=False,
    )

    def add(name: str, help: str, *short: str, **details: Any) -> None:
        parser.add_argument(*short, *dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), help=help, **details)

    add("nproc_per_node", "how many ranks on each machine", type=int, default=1, metavar="N")
    add("nnodes", "how many machines", type=int, default=1, metavar="N")
    add("node_rank", "this machine's number", type=int, default=0, metavar="I")
    add("master_addr", "the address of machine 0", default="127.0.0.1", metavar="ADDRESS")
    add("master_port", "the port at which the others find machine 0", type=int, default=29500, metavar="PORT")
    add("module", "run the program as `python -m` does", "-m", action="store_true")
    add("no_python", "run the program as a command, not with Python", action="store_true")
    add("redirect_stdout_and_stderr", "write each rank's output to LOGDIR/local_rank_I/", action="store_true")
    add("logdir", "where redirected output goes (default: log)")
    add("timeout", "how long to wait for a rank, or for a machine to join", type=float, metavar="SECONDS")
    parser.add_argument("program", help="a script, a module with -m, or a command with --no_python")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the program")
    options = parser.parse_args(arguments)
    if fault := _fault(options):
        parser.error(fault)
    return options


def _fault(options: argparse.Namespace) -> str | None:
    for name in "nproc_per_node", "nnodes", "timeout":
        if (value := getattr(options, name)) is not None and not value > 0:
            return f"--{name} must be positive, but got {value}"
    if not 0 <= options.node_rank < options.nnodes:
        return (
            f"--node_rank must be from 0 to {options.nnodes - 1}, one less than --nnodes, but got {options.node_rank}"
        )
    if not 0 < options.master_port < 65536:
        return f"--master_port must be from 1 to 65535, but got {options.master_port}"
    if options.logdir is not None and not options.redirect_stdout_and_stderr:
        return "--logdir needs --redirect_stdout_and_stderr"
    if options.no_python and options.module:
        return "--no_python and --module exclude each other"
    if options.no_python:
        return None if shutil.which(options.program) else f"there is no command {options.program!r}"
    return None if options.module or os.path.exists(options.program) else f"there is no script {options.program!r}"
