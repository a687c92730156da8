"""Fusion: groups a graph's nodes into kernels, greedily, without ever making a cycle.

No choice depends on how large a dimension is, so a function fuses the same way for every shape.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from fluvial.compiler.graph import Graph, Node
from fluvial.compiler.loops import Access, Loops


class Group:
    """Nodes that run together: one of any kind, or several that share `loops`."""

    __slots__ = ("before", "bits", "fenced_off", "first_number", "later", "loops", "merged_into", "nodes", "rank")

    def __init__(self, node: Node, number: int, loops: Loops | None) -> None:
        self.nodes = [node]
        self.loops = loops
        self.before: dict[Group, None] = {}  # dicts, as sets whose order does not depend on addresses
        self.later: dict[Group, None] = {}
        self.rank: tuple[int, ...] = (number,)  # sorting by rank gives an order that can run
        self.first_number, self.bits = number, 1  # its nodes, counted from the first so that the int stays short
        self.fenced_off = 0  # the bits of the nodes from which a path leads here through one that cannot fuse
        self.merged_into: Group | None = None

    def current(self) -> Group:
        group = self
        while group.merged_into is not None:
            group = group.merged_into
        return group


def unfused(graph: Graph) -> list[Group]:
    return [Group(node, number, None) for number, node in enumerate(graph.nodes)]


def fuse(graph: Graph) -> list[Group]:
    """The groups, in an order that can run."""
    fuser = _Fuser(graph)
    # First those producers that then need not be stored at all, lest another consumer claim them.
    for group in fuser.groups[::-1]:
        if group.merged_into is None and len(group.later) == 1:
            fuser.merge(group, next(iter(group.later)))
    while fuser.merge_along_edges() or fuser.merge_siblings():
        pass
    return fuser.remaining()


def stored_buffers(graph: Graph, groups: list[Group]) -> set[int]:
    """The buffers that must exist in memory, because they are seen outside the group that writes them."""
    stored = {graph.buffer(value) for value in graph.outputs}
    for group in groups:
        made = {value for node in group.nodes for value in node.results}
        stored.update(graph.buffer(value) for node in group.nodes for value in node.needs() if value not in made)
        if group.loops is None:
            stored.update(map(graph.buffer, made))
    return stored


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        by_node: dict[Node, Group] = {}
        for number, node in enumerate(graph.nodes):
            group = by_node[node] = Group(node, number, Loops.of(graph, node, number))
            for earlier in map(by_node.__getitem__, node.after):
                group.before[earlier] = earlier.later[group] = None
        self.groups = list(by_node.values())
        self.merges = 0
        _find_fences(self.groups)

    def remaining(self) -> list[Group]:
        self.groups = sorted((group for group in self.groups if group.merged_into is None), key=lambda g: g.rank)
        return self.groups

    def merge_along_edges(self) -> bool:
        edges = [(earlier, group) for group in self.remaining() for earlier in group.before]
        return sum(self.merge(a.current(), b.current()) for a, b in edges) > 0

    def merge_siblings(self) -> bool:
        """Groups that read the same array in the same way can read it once."""
        readers: dict[Access, list[Group]] = defaultdict(list)
        for group in self.remaining():
            for access in dict.fromkeys(
                a for member in (group.loops.members if group.loops else ()) for a in member.reads
            ):
                if access.pattern and all(stride for _, stride in access.pattern):
                    readers[access].append(group)
        pairs = [pair for groups in readers.values() for pair in itertools.pairwise(groups)]
        return sum(self.merge(a.current(), b.current()) for a, b in pairs) > 0

    def merge(self, a: Group, b: Group) -> bool:
        first, second = (a, b) if a.rank < b.rank else (b, a)
        if first is second or first.loops is None or second.loops is None:
            return False
        if first.bits & second.fenced_off >> first.first_number:
            return False
        loops = first.loops.joined(second.loops)
        between = None if loops is None else _descendants_between(first, second)
        if between is None:
            return False
        # The pair runs in the place of the second, so what waited for the first moves to just behind that.
        self.merges += 1
        for place, group in enumerate(sorted(between, key=lambda g: g.rank)):
            group.rank = (*second.rank, -self.merges, place)
        second.loops, first.merged_into = loops, second
        second.nodes += first.nodes
        start = min(first.first_number, second.first_number)
        second.bits = first.bits << first.first_number - start | second.bits << second.first_number - start
        second.first_number, second.fenced_off = start, _union(first.fenced_off, second.fenced_off)
        for earlier in first.before:
            del earlier.later[first]
            earlier.later[second] = second.before[earlier] = None
        for later in first.later:
            del later.before[first]
            if later is not second:
                later.before[second] = second.later[later] = None
        return True


def _find_fences(groups: list[Group]) -> None:
    """Sets of nodes grow with the graph, so each is shared where it can be, and dropped after its last use."""
    ancestors: dict[Group, int] = {}
    for group in groups:
        found = 1 << group.first_number
        for earlier in group.before:
            inherited = ancestors.pop(earlier) if group is next(reversed(earlier.later)) else ancestors[earlier]
            found |= inherited
            group.fenced_off = _union(group.fenced_off, inherited if earlier.loops is None else earlier.fenced_off)
        if group.later:
            ancestors[group] = found


def _union(a: int, b: int) -> int:
    both = a | b
    return a if both == a else b if both == b else both


def _descendants_between(first: Group, second: Group) -> set[Group] | None:
    """What waits for `first` and runs before `second`. None if `second` waits for any of it."""
    found = {group for group in first.later if group.rank < second.rank}
    unvisited = list(found)
    while unvisited:
        for group in unvisited.pop().later:
            if group is second:
                return None
            if group.rank < second.rank and group not in found:
                found.add(group)
                unvisited.append(group)
    return found
