"""The sockets that carry events between launchers, and how the launchers of a job find each other."""

from __future__ import annotations

import argparse
import contextlib
import json
import select
import socket
import sys
import time
from typing import Any, TypeAlias

from fluvial.distributed.launcher.keeper import send_event

Event: TypeAlias = tuple[str, int, Any]  # a kind, a rank or node, and a value

_LONGEST_EVENT = 1 << 16
_KEEP_ALIVE = {"TCP_KEEPIDLE": 3, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 25, "TCP_USER_TIMEOUT": 28_000}


class LaunchError(Exception):
    """The job cannot start."""


class Link:
    """A socket with one event to a line."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self._unread = connection, b""
        connection.setblocking(True)
        if connection.family != socket.AF_UNIX:  # a machine that loses power closes nothing
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name in filter(lambda name: hasattr(socket, name), _KEEP_ALIVE):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEP_ALIVE[name])

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, kind: str, rank: int, value: int | str) -> None:
        send_event(self.fileno(), kind, rank, value)

    def receive(self) -> Event | None:
        """The next event, or None if only part of one has come. A link that is closed, or not ours, is "lost"."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            # Later lines stay in the socket, where `select` sees them.
            line, end, _ = self.connection.recv(_LONGEST_EVENT, socket.MSG_PEEK).partition(b"\n")
            if (line or end) and len(self._unread) < _LONGEST_EVENT:
                self._unread += self.connection.recv(len(line + end))
                if not end:
                    return None
                (kind, rank, value), self._unread = json.loads(self._unread), b""
                return str(kind), int(rank), value
        return "lost", 0, 0


def _shape(options: argparse.Namespace) -> str:
    return f"--nnodes {options.nnodes} --nproc_per_node {options.nproc_per_node}"


def _listen(address: str, port: int) -> socket.socket:
    try:
        found = socket.gethostbyname(address)
        # Many systems give their own name a loopback address, which is not the one that others see.
        is_misleading = found.startswith("127.") and address not in (found, "localhost")
        return socket.create_server(("" if is_misleading else found, port))
    except OSError as error:
        raise LaunchError(
            f"cannot listen at {address}:{port}: {error}. Check --master_addr and --master_port."
        ) from None


def gather_nodes(options: argparse.Namespace, timeout: float) -> dict[int, Link]:
    """On node 0: a link to each other node. The port is closed once they have all come."""
    nodes: dict[int, Link] = {}
    callers: list[Link] = []
    deadline = time.monotonic() + timeout
    with _listen(options.master_addr, options.master_port) as server:
        print(f"launch: waiting for the other nodes at {options.master_addr}:{options.master_port}", file=sys.stderr)
        while missing := sorted(set(range(1, options.nnodes)) - nodes.keys()):
            if time.monotonic() > deadline:
                raise LaunchError(f"nodes {missing} did not join within {timeout:g} s.")
            sources: list[Any] = [server, *callers]
            for ready in select.select(sources, [], [], 0.1)[0]:
                if ready is server:
                    callers.append(Link(server.accept()[0]))
                elif (event := ready.receive()) is not None:
                    kind, node, shape = event
                    if kind == "hello" and shape == _shape(options) and node in missing and node not in nodes:
                        nodes[node] = ready
                        continue
                    if kind == "hello":
                        wanted = f"node 0 has {_shape(options)} and awaits nodes {missing}"
                        ready.send("refused", 0, f"{wanted}, but this is node {node} with {shape}.")
                    nodes = {node: link for node, link in nodes.items() if link is not ready}
                    callers.remove(ready)
                    ready.connection.close()
    return nodes


def join_master(options: argparse.Namespace, timeout: float) -> tuple[Link, list[str]]:
    """On other nodes: a link to node 0, and the arguments for this node's proxy."""
    address, deadline = f"{options.master_addr}:{options.master_port}", time.monotonic() + timeout
    print(f"launch: waiting for node 0 at {address}", file=sys.stderr)
    while True:
        try:
            connection = socket.create_connection((options.master_addr, options.master_port), min(timeout, 5))
            if connection.getsockname() == connection.getpeername():  # TCP lets a caller reach itself
                connection.close()
                raise ConnectionRefusedError("nothing listens there")
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise LaunchError(f"could not reach node 0 at {address} within {timeout:g} s: {error}") from None
            time.sleep(0.1)
    master, event = Link(connection), None
    master.send("hello", options.node_rank, _shape(options))
    while event is None:
        if time.monotonic() > deadline + 1:
            raise LaunchError(f"node 0 at {address} did not start the job within {timeout:g} s.")
        event = master.receive() if select.select([master], [], [], 0.1)[0] else None
    if event[0] != "proxy":
        raise LaunchError(event[2] if event[0] == "refused" else f"node 0 at {address} hung up before the job began.")
    return master, event[2].split()
