"""Watches a running job, and decides when and how it has ended.

Node 0 hears about every rank, and gives the verdict. Any node can end the job as a failure.
"""

from __future__ import annotations

import math
import select
import signal
import sys
import time
from typing import Any

from fluvial.distributed.ending import GRACE_SECONDS
from fluvial.distributed.launcher.keeper import MANAGER, SIGNALS
from fluvial.distributed.launcher.links import Event, Link
from fluvial.distributed.launcher.node import Node

_CLEAN_UP_SECONDS = 3.0  # for ranks that handle a signal


def _name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


class Supervisor:
    def __init__(self, node: Node, number: int, links: dict[int, Link], each: int, world_size: int) -> None:
        self._node, self._number, self._links, self._each, self._world_size = node, number, links, each, world_size
        self._heard: dict[str, set[int]] = {kind: set() for kind in ("joined", "left", "failed", "exited")}
        self._status: int | None = None
        self._reason, self._deadline = "", math.inf
        self._signals: list[int] = []

    def run(self) -> int:
        """The job's exit status."""
        for kind in SIGNALS:
            signal.signal(kind, lambda number, _: self._signals.append(number))
        own_ranks = set(range(self._number * self._each, (self._number + 1) * self._each))
        while time.monotonic() < self._deadline:
            if self._status is not None and own_ranks <= self._heard["exited"]:
                break
            if self._signals and self._status is None:
                number = self._signals[0]
                self._tell_others("signal", self._number, number)
                self._interrupt(self._number, number)
            sources: dict[Any, int] = {link: number for number, link in self._links.items()}
            for link in select.select([*sources, self._node.link], [], [], 0.05)[0]:
                if event := link.receive():
                    self._handle(event, sources.get(link, self._number))
        assert self._status is not None
        if self._status:  # last, after all that the ranks have had to say
            sys.stderr.write(f"launch: the job was ended, because {self._reason}\n")
        return self._status

    def _tell_others(self, kind: str, rank: int, value: int | str) -> None:
        for link in self._links.values():
            link.send(kind, rank, value)

    def _conclude(self, status: int, reason: str, grace: float = 0.0) -> None:
        if self._status is None:
            self._status, self._reason, self._deadline = status, reason, time.monotonic() + grace
            self._tell_others("verdict", status, reason)

    def _interrupt(self, origin: int, number: int) -> None:
        self._node.signal_ranks(number)
        self._conclude(128 + number, f"the launcher of node {origin} got {_name(number)}.", _CLEAN_UP_SECONDS)

    def _handle(self, event: Event, source: int) -> None:
        kind, rank, value = event
        if kind == "lost":
            self._links.pop(source, None)
            self._conclude(1, f"the launcher of node {source} was lost.")
        elif kind == "verdict":
            self._conclude(rank, value, GRACE_SECONDS)
        elif kind == "signal" and self._status is None:
            self._tell_others(*event)
            self._interrupt(rank, value)
        elif kind == "started" and rank != MANAGER and source == self._number:
            self._node.rank_groups.append(value)
        elif kind == "exited" and rank == MANAGER:
            self._conclude(1, f"MPI's process manager on node {source} stopped. {self._node.remarks()}".strip())
        elif kind in self._heard:
            self._heard[kind].add(rank)
            if self._number:
                self._tell_others(*event)
            else:
                self._judge(kind, rank, value)

    def _judge(self, kind: str, rank: int, status: int) -> None:
        def who(rank: int) -> str:
            return f"rank {rank}" + f" on node {rank // self._each}" * (self._world_size > self._each)

        joined, left, exited = (self._heard[kind] for kind in ("joined", "left", "exited"))
        if kind == "failed":
            self._conclude(status, f"{who(rank)} failed with status {status}.", GRACE_SECONDS)
        elif status < 0:
            self._conclude(128 - status, f"{who(rank)} was killed by {_name(-status)}.")
        elif status:
            self._conclude(status, f"{who(rank)} exited with status {status}.")
        elif joined and exited - left:
            self._conclude(1, f"{who(min(exited - left))} exited abruptly with status 0, while others counted on it.")
        elif len(exited) == self._world_size:
            self._conclude(0, "")
