"""The graph of a recording: simplified, with its writes given buffers and an order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from fluvial.core.device import device as Device
from fluvial.core.meta import meta_of
from fluvial.core.primitive import Call, read_operands
from fluvial.ir import dtypes
from fluvial.primitives.creation import cast
from fluvial.primitives.mutation import copy

Place: TypeAlias = tuple[int, int]  # a value, and an offset in bytes
Entry: TypeAlias = tuple[Call, tuple[Place, ...], int]  # a call, its operands, and the value of its first result


@dataclass(eq=False, slots=True)
class Node:
    call: Call
    places: tuple[Place, ...]
    results: tuple[int, ...]
    overwrites: int | None = None  # the value in whose memory a write happens
    after: list[Node] = field(default_factory=list)  # all that must run before it

    def reads(self) -> list[int]:
        """The numbers of the operands whose elements it reads."""
        return read_operands(self.call)

    def needs(self) -> list[int]:
        values = [self.places[number][0] for number in self.reads()]
        return values if self.overwrites is None else [*values, self.overwrites]


class Graph:
    """`nodes` are in an order that can run. Values that no node makes are inputs."""

    def __init__(
        self, entries: Sequence[Entry], outputs: Sequence[int], merges: bool = True, first_repeat: float = math.inf
    ) -> None:
        self._first_repeat = first_repeat  # values from here on repeat others on purpose, and as late as they can
        self.nbytes: dict[int, int] = {}  # of all values but inputs and their later versions
        self.devices: dict[int, Device] = {}  # of the same
        self.buffers: dict[int, int] = {}  # for a value written in place, the first value in that memory
        self.nodes: list[Node] = []
        self._unused = -1
        renamed = self._add_distinct(entries, merges)
        self.outputs = [renamed.get(value, value) for value in outputs]
        self._drop_dead_nodes()
        self._separate_repeated_outputs()
        self._place_writes()
        self._order_nodes()

    def buffer(self, value: int) -> int:
        return self.buffers.get(value, value)

    def _add_distinct(self, entries: Sequence[Entry], merges: bool) -> dict[int, int]:
        """Make the nodes, each common subexpression once. Returns the values that others stand in for."""
        renamed: dict[int, int] = {}
        seen: dict[tuple[Call, tuple[Place, ...]], Node] = {}
        for call, places, first in entries:
            places = tuple([(renamed.get(value, value), offset) for value, offset in places])
            node = Node(call, places, tuple(range(first, first + len(call.results))))
            if call.primitive is copy:
                self._classify_write(node)
            else:
                key = call, tuple([places[number] for number in node.reads()])
                is_mergeable = merges and not call.primitive.is_effect and first < self._first_repeat
                twin = seen.setdefault(key, node) if is_mergeable else node
                if twin is not node:
                    renamed.update(zip(node.results, twin.results))
                    continue
                for value, meta in zip(node.results, call.results):
                    self.nbytes[value], self.devices[value] = meta.nbytes, meta.device
            self.nodes.append(node)
        return renamed

    def _classify_write(self, node: Node) -> None:
        """A write over all of a recorded value owes nothing to it. Any other changes memory that exists."""
        (old, offset), meta = node.places[0], node.call.result
        if old in self.nbytes:
            self.nbytes[node.results[0]], self.devices[node.results[0]] = self.nbytes[old], meta.device
        if offset or not meta.is_dense or meta.nbytes != self.nbytes.get(old):
            node.overwrites = old

    def _drop_dead_nodes(self) -> None:
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            writes_input = node.results[0] not in self.nbytes
            if writes_input or node.call.primitive.is_effect or not needed.isdisjoint(node.results):
                needed.update(node.needs())
                kept.append(node)
        self.nodes = kept[::-1]

    def _clone(self, value: int) -> Node:
        self._unused -= 1
        self.nbytes[self._unused], self.devices[self._unused] = self.nbytes[value], self.devices[value]
        call = cast.call(((dtypes.uint8, None), meta_of((self.nbytes[value],), dtypes.uint8, self.devices[value])))
        return Node(call, ((value, 0),), (self._unused,))

    def _separate_repeated_outputs(self) -> None:
        seen = set()
        for number, value in enumerate(self.outputs):
            if value in seen:
                self.nodes.append(self._clone(value))
                self.outputs[number] = self.nodes[-1].results[0]
            seen.add(value)

    def _place_writes(self) -> None:
        """Write in place, on a clone if the old value is still wanted."""
        last_user: dict[int, Node | None] = {value: node for node in self.nodes for value in node.needs()}
        last_user.update(dict.fromkeys(self.outputs))
        nodes = []
        for node in self.nodes:
            if node.overwrites is not None:
                # Merging equal values can make a write's source the very memory that it overwrites.
                reads_itself = node.overwrites in self.nbytes and node.places[1][0] == node.overwrites
                if last_user[node.overwrites] is not node or reads_itself:
                    nodes.append(self._clone(node.overwrites))
                    node.overwrites = nodes[-1].results[0]
                self.buffers[node.results[0]] = self.buffer(node.overwrites)
            nodes.append(node)
        self.nodes = nodes

    def _order_nodes(self) -> None:
        makers: dict[int, Node] = {}
        users: dict[int, list[Node]] = defaultdict(list)
        last_effect = last_original = None
        for node in self.nodes:
            node.after = [makers[value] for value in node.needs() if value in makers]
            if node.overwrites is not None:
                node.after += users[node.overwrites]
            if node.results[0] < self._first_repeat:
                last_original = node
            elif last_original is not None:
                node.after.append(last_original)
            if node.call.primitive.is_effect:
                node.after += [last_effect] if last_effect else []
                last_effect = node
            for value in node.needs():
                users[value].append(node)
            makers.update(dict.fromkeys(node.results, node))
