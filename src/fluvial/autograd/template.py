"""The tape of a compiled region, as a template that holds no tensors.

A region's own nodes would keep every intermediate alive, and so defeat fusion. The template replaces them. It knows
which few values to save, and can make the nodes again from those: to compile a backward pass, or to differentiate
twice.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple
from weakref import ref

from fluvial.autograd.nodes import Node, Port, PrimitiveNode
from fluvial.autograd.rules import Rules
from fluvial.compiler.fusion import fuse, stored_buffers
from fluvial.compiler.graph import Entry, Graph
from fluvial.compiler.recomputation import repeatable
from fluvial.compiler.recorder import Recorder
from fluvial.core.device import META
from fluvial.core.meta import Meta
from fluvial.core.primitive import read_operands
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, Wrapping, blank, handle, rewrapped, wrapping_of
from fluvial.primitives.creation import zeros_like
from fluvial.primitives.mutation import copy, write
from fluvial.primitives.pointwise import Elementwise


class Saved(NamedTuple):
    value: int
    offset: int
    meta: Meta
    wrapping: Wrapping  # for a global tensor, whose piece the rest describes


class NodeSketch(NamedTuple):
    rules: Rules | int  # for a port, its index
    edges: tuple[int, ...]  # earlier sketches by number, and nodes outside the region as ~number
    saved: tuple[Saved, ...] | None


class TapeSketch(NamedTuple):
    """A region's tape, as a hashable structure. It is made on every call of a compiled function, so it is flat."""

    # For each node: its rules or index, its edges, then how many tensors it saved, or None, and the fields of each.
    words: tuple[Any, ...]
    ends: tuple[int, ...]  # the nodes of the tensors that outlive the region

    def nodes(self) -> Iterator[NodeSketch]:
        words = iter(self.words)
        for rules in words:
            edges = tuple(islice(words, 1 if isinstance(rules, int) else len(rules.differentiable)))
            count = next(words)
            saved = None if count is None else tuple([Saved(*islice(words, len(Saved._fields))) for _ in range(count)])
            yield NodeSketch(rules, edges, saved)


def sketch_tape(recorder: Recorder, ends: Sequence[Node], first_order: float) -> tuple[TapeSketch, list[Node]] | None:
    """The sketch, and the outside nodes that it leads to. None if its backward pass runs any Python, or would raise."""
    inside = list(ends)
    outside: list[Node] = []
    numbers = dict.fromkeys(ends, 0)
    for node in inside:  # grows as it is walked
        for edge in node.edges:
            if edge not in numbers:
                numbers[edge] = ~len(outside)  # for now, unless it is outside
                (inside if edge.order > first_order and not edge.is_leaf else outside).append(edge)
    inside.sort(key=operator.attrgetter("order"))

    words: list[Any] = []
    made = {} if recorder.is_static else recorder.made
    for number, node in enumerate(inside):
        numbers[node] = number
        if node.hooks:
            return None
        if type(node) is not PrimitiveNode:
            if type(node) is not Port:
                return None
            words += node.index, numbers[node.edges[0]], 0
            continue
        words.append(node.rules)
        for edge in node.edges:
            words.append(numbers[edge])
        saved = node.saved
        if type(saved) is not list:
            if saved is not None:  # packed by hooks
                return None
            words.append(None)
            continue
        words.append(len(saved))
        for piece, version in saved:
            storage, wrapping = piece._storage, None
            if piece._level is not None:
                piece, wrapping = piece._inner, wrapping_of(piece)
            known = made.get(id(piece._storage))
            if known and not known[1]():  # a dead storage that had its address
                known = None
            if storage.version != version or (known is None and piece._meta.device is META):
                return None
            value, offset = recorder.locate(piece) if known is None else (known[0], piece._offset)
            words += value, offset, piece._meta, wrapping
    return TapeSketch(tuple(words), tuple([numbers[end] for end in ends])), outside


class Template:
    def __init__(self, sketch: TapeSketch, outside: int, recorder: Recorder, outputs: Sequence[int]) -> None:
        self.nodes, self.ends = list(sketch.nodes()), sketch.ends
        self._choose_what_to_save(recorder, outputs)

        # Sets of nodes are the bits of an int. Only nodes that save matter: only they can be freed or go stale.
        below: list[int] = []
        reached: list[int] = []
        self.savers: dict[int, int] = {}  # by value
        self.already_freed = 0
        for number, node in enumerate(self.nodes):
            below.append(0 if node.saved == () else 1 << number)
            reached.append(0)
            for edge in node.edges:
                below[-1] |= below[edge] if edge >= 0 else 0
                reached[-1] |= reached[edge] if edge >= 0 else 1 << ~edge
            for saved in node.saved or ():
                self.savers[saved.value] = self.savers.get(saved.value, 0) | 1 << number
            self.already_freed |= (node.saved is None) << number
        self.below_ends = [below[end] for end in self.ends]
        self.outside_reached = reached
        self.outside = outside

    def _choose_what_to_save(self, recorder: Recorder, outputs: Sequence[int]) -> None:
        """Save what the forward pass stores anyway, and whatever is not pointwise. Compute the rest again.

        So is all that a checkpointed stretch made for itself.
        """
        entries = recorder.calls()
        graph = Graph(entries, outputs)
        stored = stored_buffers(graph, fuse(graph))
        latest = {value for value, _ in recorder.given.values()}
        overwritten = {places[0][0] for call, places, _ in entries if call.primitive is copy}
        lost = {value for value in overwritten if value not in graph.nbytes} - latest  # versions of inputs

        self.lows: dict[int, int] = {}  # for each value that is needed, the lowest offset in it that is
        for node in self.nodes:
            for saved in node.saved or ():
                self.lows[saved.value] = min(saved.offset, self.lows.get(saved.value, 0))
        self.recomputed: list[Entry] = []
        self.has_stretches = bool(recorder.stretches)
        checkpointed = repeatable(entries, recorder.stretches).keys() - outputs
        stored |= {value for stretch in recorder.stretches for value in stretch.results} - checkpointed
        for entry in reversed(entries):
            call, places, first = entry
            needed = [value for value in range(first, first + len(call.results)) if value in self.lows]
            is_cheap = first not in stored and isinstance(call.primitive, Elementwise)
            if call.primitive is copy:  # it can be repeated only if it leaves nothing of the old value
                (old, offset), is_cheap = places[0], False
                if offset or not call.result.is_dense or call.result.nbytes != graph.nbytes.get(old):
                    continue
            if not needed or not (is_cheap or checkpointed.issuperset(needed)):
                continue
            reads = [places[number] for number in read_operands(call)]
            if lost.isdisjoint(operand for operand, _ in reads):
                for value in needed:
                    del self.lows[value]
                self.recomputed.append(entry)
                for operand, offset in reads:
                    self.lows[operand] = min(offset, self.lows.get(operand, 0))
        self.recomputed.reverse()

    def used_by(self, ends: Sequence[int], needs: int) -> int:
        """The nodes whose saved tensors a backward pass uses, from these ends to the outside nodes in `needs`."""
        below = 0
        for end in ends:
            below |= self.below_ends[end]
        return below & sum(1 << number for number, reached in enumerate(self.outside_reached) if reached & needs)

    def saved_tensors(self, kept: Sequence[Tensor]) -> list[Tensor]:
        """All that the nodes saved, in order. `kept` has a tensor for each of `lows`, starting at that offset."""
        homes = {value: (x._storage, x._offset - low) for (value, low), x in zip(self.lows.items(), kept)}

        def view(meta: Meta, value: int, offset: int) -> Tensor:
            storage, origin = homes[value]
            return handle(meta, storage, origin + offset)

        # As a stretch, each value is computed just before the backward pass needs it, and not all at its start.
        recorder = state.recorder if self.has_stretches else None
        if recorder is not None:
            recorder.begin_stretch()
        for call, places, first in self.recomputed:
            reads = read_operands(call)
            operands = [
                view(meta, *places[number]) if number in reads else handle(meta, blank(())._storage)
                for number, meta in enumerate(call.operands)
            ]
            if call.primitive is copy:
                write(made := zeros_like(operands[0]), operands[1])
            else:
                made = call.primitive(*operands, attributes=call.attributes)
            for value, result in enumerate(made if type(made) is tuple else (made,), first):
                homes[value] = result._storage, 0
        if recorder is not None:
            recorder.end_stretch(None)
        return [view(s.meta, s.value, s.offset) for node in self.nodes for s in node.saved or ()]

    def instantiate(
        self,
        pieces: Sequence[Tensor] | None,
        outside: Sequence[Node],
        order: float,
        reused: dict[int, Any],
        freed: int,
        stale: int,
    ) -> list[Node]:
        """Make the nodes, with orders between `order` and the next integer.

        `reused` has objects for some of them. Those in `freed` have lost what they saved, as all have with no `pieces`.
        Those in `stale` saved a tensor that has been written to, and will raise if they run.
        """
        made: list[Any] = []
        remaining = iter(pieces or ())
        for number, (rules, edges, saved) in enumerate(self.nodes):
            kind = Port if isinstance(rules, int) else PrimitiveNode
            node: Any = reused.get(number)
            if node is None:
                node = object.__new__(kind)
                node.hooks = None
            node.__class__ = kind
            node.order = order + (number + 1) / (len(self.nodes) + 1)
            node.edges = [made[edge] if edge >= 0 else outside[~edge] for edge in edges]
            made.append(node)
            if isinstance(rules, int):
                node.index = rules
                node.edges[0].ports[rules] = ref(node)
                continue
            tensors = [rewrapped(next(remaining), one.wrapping) for one in saved or () if pieces]
            by_operand = dict(zip(rules.differentiable, node.edges))
            for tensor, operand in zip(tensors, rules.saved_operands):
                tensor._node = by_operand.get(operand)
            node.rules, node.ports = rules, {}
            node.saved = (
                None
                if saved is None or (saved and freed >> number & 1)
                else [(x, x._storage.version - (stale >> number & 1)) for x in tensors]
            )
        return [made[end] for end in self.ends]
