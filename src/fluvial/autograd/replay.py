"""Repeats a traced call without running its Python: it fetches the inputs, runs the program and makes the results."""

from __future__ import annotations

from typing import Any, NamedTuple

from fluvial.autograd.nodes import Leaf, Node
from fluvial.autograd.regions import Outcome, RegionNode
from fluvial.compiler.recorder import Input
from fluvial.compiler.tracing import TraceRecorder
from fluvial.core import trees
from fluvial.core.dispatch import View, ViewStep, data_of, refresh
from fluvial.core.meta import Meta
from fluvial.core.storage import Storage, bytes_from
from fluvial.core.tensor import Tensor, Wrapping, handle, piece_of, rewrapped, wrapping_of


class _Result(NamedTuple):
    """How to make one of the tensors that a replay hands out."""

    home: int  # among the inputs, then the outputs
    offset: int
    meta: Meta
    wrapping: Wrapping
    port: int | None
    view: tuple[int, tuple[ViewStep, ...]] | None  # its base, among the sources and then the results


class Unreplayable(Exception):
    """The call did something that a replay could not repeat. Such a function is traced on every call."""


def _kind(node: Node | None) -> bool | None:
    return None if node is None else node.is_leaf


class Replay:
    def __init__(
        self,
        recorder: TraceRecorder,
        arguments: int,
        inputs: list[Input],
        outcome: Outcome,
        leaves: list[Any],
        structure: trees.Structure,
        label: str,
    ) -> None:
        sources = recorder.sources
        self.new_leaves = [number for number, source in enumerate(sources) if source.tensor._node is not source.node]
        only_leaves = all(sources[n].node is None and _kind(sources[n].tensor._node) for n in self.new_leaves)
        if not (recorder.can_replay and outcome.is_collapsed and only_leaves):
            raise Unreplayable
        self.plan, self.structure, self.label = outcome.plan, structure, label
        self.conditions = recorder.conditions
        self.ports = len(outcome.ends)

        # Sources after the arguments: each is a tensor that is held by reference, or the `grad` of an earlier source.
        owners = {grad: owner for owner, grad in recorder.gradients.items() if grad is not None}
        self.fetched = [
            (owners.get(number), None if number in owners else s.tensor, s.meta, s.piece_meta, _kind(s.node))
            for number, s in enumerate(sources)
            if number >= arguments
        ]
        self.without_grad = [owner for owner, grad in recorder.gradients.items() if grad is None]

        # Each input is found through the first source on it. The others must still alias that as they did.
        first: dict[int, int] = {}
        self.aliases = []
        for number, source in enumerate(sources):
            earlier = first.setdefault(source.value, number)
            if earlier != number:
                self.aliases.append(
                    (number, earlier, source.offset - sources[earlier].offset, source.node is sources[earlier].node)
                )
        self.constants = [(given.storage, given.origin) for given in inputs]
        places = {given.value: place for place, given in enumerate(inputs)}
        self.sourced = [(places[value], number, sources[number].offset) for value, number in first.items()]
        self.produced = [(places[value], produce) for value, produce in recorder.producers.items()]
        for place, *_ in self.sourced:
            self.constants[place] = None  # type: ignore[call-overload]
        self.buffers = [(places[value], low) for value, low in self.plan.program.inputs]
        self.written = [places[value] for value in self.plan.program.written]

        by_node = {source.tensor._node: number for number, source in reversed(list(enumerate(sources)))}
        self.edges = [by_node.get(node) for node in outcome.outside]
        for node in outcome.outside:
            if node not in by_node and not (isinstance(node, Leaf) and node.owner() is None):
                raise Unreplayable
        self._describe_results(recorder, inputs, outcome, leaves)

    def _describe_results(
        self, recorder: TraceRecorder, inputs: list[Input], outcome: Outcome, leaves: list[Any]
    ) -> None:
        homes = {id(given.storage): (place, given.origin) for place, given in enumerate(inputs)}
        homes |= {id(storage): (place, 0) for place, storage in enumerate(outcome.storages, len(inputs))}
        ports = {id(tensor): port for port, tensor in enumerate(outcome.ends)}
        numbers = {id(source.tensor): number for number, source in enumerate(recorder.sources)}
        self.results: list[_Result] = []

        def add(tensor: Tensor, view: tuple[int, tuple[ViewStep, ...]] | None) -> int:
            if id(tensor) not in numbers:
                piece = piece_of(tensor)
                if id(piece._storage) not in homes or (tensor._node is not None and id(tensor) not in ports):
                    raise Unreplayable
                home, origin = homes[id(piece._storage)]
                numbers[id(tensor)] = len(recorder.sources) + len(self.results)
                port, offset = ports.get(id(tensor)), piece._offset - origin
                self.results.append(_Result(home, offset, piece._meta, wrapping_of(tensor), port, view))
            return numbers[id(tensor)]

        def describe(tensor: Tensor) -> int:
            view = None if id(tensor) in numbers else tensor._view
            if view is None or id(piece_of(view.base)._storage) not in homes:
                return add(tensor, None)
            return add(tensor, (add(view.base, None), view.steps))

        self.leaves = [(describe(leaf), None) if isinstance(leaf, Tensor) else (None, leaf) for leaf in leaves]
        finals = {owner: recorder.sources[owner].tensor._grad for owner in recorder.gradients}
        self.gradients = [(owner, None if grad is None else describe(grad)) for owner, grad in finals.items()]
        handed_out = {result.home for result in self.results}
        # A recorded tensor that was put anywhere else, such as an attribute, would go stale.
        if not handed_out.issuperset(range(len(inputs), len(homes))) or not numbers.keys() >= ports.keys():
            raise Unreplayable

    def sources_for(self, arguments: list[Tensor]) -> list[Tensor] | None:
        """The tensors that a replay would read now, or None if it would not do what the function would."""
        for read, expected in self.conditions:
            if read() != expected:
                return None
        sources = arguments.copy()
        for owner, held, meta, piece_meta, kind in self.fetched:
            tensor = held if owner is None else sources[owner]._grad
            if tensor is None or refresh(tensor)._meta is not meta or _kind(tensor._node) is not kind:
                return None
            if tensor._level is not None and tensor._inner._meta is not piece_meta:
                return None
            sources.append(tensor)
        for owner in self.without_grad:
            if sources[owner]._grad is not None:
                return None
        for number, earlier, distance, shares_node in self.aliases:
            a, b = sources[number], sources[earlier]
            if (
                piece_of(a)._storage is not piece_of(b)._storage
                or piece_of(a)._offset - piece_of(b)._offset != distance
            ):
                return None
            if (a._node is b._node) != shares_node:
                return None
        if self.written and len({id(piece_of(sources[n])._storage) for _, n, _ in self.sourced}) < len(self.sourced):
            return None
        return sources

    def run(self, sources: list[Tensor]) -> Any:
        for number in self.new_leaves:
            sources[number].requires_grad_()
        inputs: list[Any] = self.constants.copy()
        for place, number, offset in self.sourced:
            piece = sources[number]
            if piece._data is None:
                data_of(piece := piece_of(piece))
            inputs[place] = piece._storage, piece._offset - offset
        for place, produce in self.produced:
            inputs[place] = Storage(_as_memory(produce())), 0
        for place in self.written:
            inputs[place][0].prepare_for_write()
            inputs[place][0].version += 1
        buffers = [bytes_from(inputs[place][0].memory, inputs[place][1] + low) for place, low in self.buffers]
        homes = inputs + [(Storage(memory), 0) for memory in self.plan.program.run(buffers)]

        if self.ports:
            edges: Any = [Node() if number is None else sources[number]._node for number in self.edges]
            node = RegionNode(self.plan, edges, self.label)
            node.keep(homes)
            ports = node.open_ports(self.ports)
        for home, offset, meta, wrapping, port, view in self.results:
            storage, origin = homes[home]
            tensor = rewrapped(handle(meta, storage, origin + offset), wrapping)
            if port is not None:
                tensor._node = ports[port]
            if view is not None:
                base = sources[view[0]]
                base, steps = (base, ()) if base._view is None else (base._view.base, base._view.steps)
                tensor._storage, tensor._view = base._storage, View(base, (*steps, *view[1]))
            sources.append(tensor)
        for owner, grad in self.gradients:
            sources[owner]._grad = None if grad is None else sources[grad]
        if self.structure is None and self.leaves[0][0] is not None:
            return sources[self.leaves[0][0]]
        return trees.unflatten(self.structure, [leaf if n is None else sources[n] for n, leaf in self.leaves])


def _as_memory(value: Any) -> Any:
    return value.reshape(-1).view("uint8") if hasattr(value, "reshape") else value
