"""Starts this machine's ranks with the bundled MPICH's process managers, and ends them."""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from typing import Any

from fluvial.distributed.launcher import keeper
from fluvial.distributed.launcher.links import LaunchError, Link


def _bundled(name: str) -> str:
    return next(str(file.locate()) for file in importlib.metadata.files("mpich") or [] if file.name == name)


def standard_streams(options: argparse.Namespace, local_rank: int) -> list[int]:
    """New descriptors for a rank's input, output and errors."""
    reads = local_rank == 0 == options.node_rank  # only one rank can
    input = os.dup(0) if reads else os.open(os.devnull, os.O_RDONLY)
    if not options.redirect_stdout_and_stderr:
        return [input, os.dup(1), os.dup(2)]
    folder, flags = os.path.join(options.logdir or "log", f"local_rank_{local_rank}"), os.O_WRONLY | os.O_CREAT
    try:
        os.makedirs(folder, exist_ok=True)
        return [input, *(os.open(f"{folder}/{name}", flags | os.O_TRUNC, 0o666) for name in ("stdout", "stderr"))]
    except OSError as error:
        raise LaunchError(f"cannot write the logs: {error}. Choose another --logdir.") from None


class Node:
    """The processes of this machine. Each has a keeper, whose events come over `link`."""

    # Hydra gives all machines one command, so this one finds the rest in each machine's own environment.
    _RANK_COMMAND = "/bin/sh", "-c", 'exec "$FLUVIAL_PYTHON" -I -S "$FLUVIAL_KEEPER" "$FLUVIAL_RANK_PLAN"'

    def __init__(self, options: argparse.Namespace, command: list[str], environment: dict[str, str]) -> None:
        self._options = options
        ours, self._theirs = socket.socketpair()
        self.link = Link(ours)
        self.rank_groups: list[int] = []
        self._managers: list[subprocess.Popen[bytes]] = []
        self._remarks = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        streams = [standard_streams(options, rank) for rank in range(options.nproc_per_node)]
        self._streams = [descriptor for three in streams for descriptor in three]
        node = {"first_rank": options.node_rank * options.nproc_per_node, "folder": os.getcwd(), "streams": streams}
        self._environment = environment | {
            keeper.CHANNEL: str(self._theirs.fileno()),
            "FLUVIAL_PYTHON": sys.executable,
            "FLUVIAL_KEEPER": keeper.__file__,
            "FLUVIAL_RANK_PLAN": json.dumps({"command": command, "node": node}),
        }

    def _start(self, name: str, *arguments: str, stdout: Any = None) -> subprocess.Popen[bytes]:
        manager = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, json.dumps({"command": [_bundled(name), *arguments]})],
            stdin=subprocess.DEVNULL,
            stdout=stdout or self._remarks,
            stderr=self._remarks,
            pass_fds=[self._theirs.fileno(), *self._streams],
            env=self._environment,
            start_new_session=True,
        )
        self._managers.append(manager)
        return manager

    def start_alone(self) -> None:
        """Unlike Hydra, this manager opens no TCP port."""
        self._start("mpiexec.gforker", "-n", str(self._options.nproc_per_node), *self._RANK_COMMAND)

    def start_hydra(self) -> list[str]:
        """Gives the arguments of the proxy that each machine must run."""
        nodes, each = self._options.nnodes, self._options.nproc_per_node
        hosts = ",".join(f"node{number}" for number in range(nodes))  # only labels, since Hydra calls none of them
        flags = f"-launcher manual -rmk user -hosts {hosts} -ppn {each} -n {nodes * each} -genvnone -wdir /"
        arguments = [*flags.split(), "-disable-hostname-propagation", "-localhost", self._options.master_addr]
        hydra = self._start("mpiexec.hydra", *arguments, *self._RANK_COMMAND, stdout=subprocess.PIPE)
        proxies: list[str] = []
        for line in hydra.stdout or ():
            if line.startswith(b"HYDRA_LAUNCH_END"):
                return proxies
            if line.startswith(b"HYDRA_LAUNCH:"):
                proxies.append("--control-port" + line.decode().partition("--control-port")[2])
        raise LaunchError(f"MPI's process manager did not start. It says:\n{self.remarks()}")

    def start_proxy(self, arguments: list[str]) -> None:
        port = arguments[1].rpartition(":")[2]  # machines may know node 0 by different addresses
        self._start("hydra_pmi_proxy", "--control-port", f"{self._options.master_addr}:{port}", *arguments[2:])

    def remarks(self) -> str:
        """What MPI's managers have printed."""
        self._remarks.seek(0)
        return self._remarks.read().strip()

    def signal_ranks(self, number: int) -> None:
        for group in self.rank_groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def end(self) -> None:
        self.signal_ranks(signal.SIGKILL)
        self.link.connection.close()  # which ends any keeper that has yet to report
        for manager in self._managers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(manager.pid, signal.SIGKILL)
            manager.wait()
