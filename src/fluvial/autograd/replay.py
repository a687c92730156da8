"""Repeats a traced call without running its Python: it fetches the inputs, runs the program and makes the results.

A call cannot be replayed if it did anything that this would leave out. `Replay` looks for:

- Python in its backward pass, or a change to the history of a tensor from outside, other than making it a leaf;
- a backward pass to inputs of which one may lead to another;
- a tensor that it made and put anywhere but in its result or in a `grad`;
- a result that is not a tensor and could change.

Whatever else has such an effect, such as registering a hook or seeding, calls `Recorder.forbid_replay`.
"""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fluvial.autograd.guards import fetch_into, fetches_for, guards_for, node_kind
from fluvial.autograd.nodes import Leaf, Node
from fluvial.autograd.regions import Outcome, RegionNode
from fluvial.backends.executable import Executable
from fluvial.compiler.tracing import TraceRecorder
from fluvial.core import trees
from fluvial.core.caches import charge_for_holding
from fluvial.core.device import device
from fluvial.core.dispatch import View, ViewStep, data_of, fresh
from fluvial.core.meta import Meta, Size
from fluvial.core.storage import Storage, bytes_from
from fluvial.core.tensor import Tensor, Wrapping, handle, piece_of, rewrapped, wrapping_of
from fluvial.distributed.placements import placement
from fluvial.distributed.sbp import sbp
from fluvial.ir.dtypes import dtype

IMMUTABLE = (type(None), numbers.Number, str, bytes, enum.Enum, type, range, Size, dtype, device, placement, sbp)


class Unreplayable(Exception):
    pass


class _Result(NamedTuple):
    """How to make one of the tensors that a replay hands out."""

    home: int  # among the inputs, then the outputs
    offset: int
    meta: Meta
    wrapping: Wrapping
    port: int | None
    view: tuple[int, tuple[ViewStep, ...]] | None  # what it is a view of, among the sources and then the results


class Direct(NamedTuple):
    execute: Executable
    buffers: list[Any]  # with gaps for
    slots: list[tuple[int, int]]  # these places, each of which takes the data of the argument of that number,
    produced: list[tuple[int, Callable[[], Any]]]  # and for these, which are produced anew
    meta: Meta


class _Results:
    """Describes the tensors that outlived a traced call. They are numbered on from its sources."""

    def __init__(self, recorder: TraceRecorder, outcome: Outcome) -> None:
        self.sources, self.outcome = recorder.sources, outcome
        self.described: list[_Result] = []
        self.homes = {id(storage): (place, origin) for place, (storage, origin) in enumerate(outcome.inputs.values())}
        self.homes |= {id(storage): (place, 0) for place, storage in enumerate(outcome.storages, len(outcome.inputs))}
        self.ports = {id(tensor): port for port, tensor in enumerate(outcome.ends)}
        self.numbers = {id(source.tensor): number for number, source in enumerate(self.sources)}
        self.pieces: set[int] = set()

    def number_of(self, tensor: Tensor) -> int:
        if id(tensor) not in self.numbers:
            piece, port = piece_of(tensor), self.ports.get(id(tensor))
            if id(piece._storage) not in self.homes or (tensor._node is not None and port is None):
                raise Unreplayable
            view = None if tensor._view is None else self._viewed(tensor._view.base, tensor._view.steps)
            home, origin = self.homes[id(piece._storage)]
            self.numbers[id(tensor)] = len(self.sources) + len(self.described)
            self.pieces.update(map(id, (piece, piece._view.base if piece._view else piece)))
            self.described.append(_Result(home, piece._offset - origin, piece._meta, wrapping_of(tensor), port, view))
        return self.numbers[id(tensor)]

    def _viewed(self, base: Tensor, steps: tuple[ViewStep, ...]) -> tuple[int, tuple[ViewStep, ...]] | None:
        if id(base) not in self.numbers:  # it may be the base of a source, which a replay has another of
            for number, source in enumerate(self.sources):
                if source.view and source.view.base is base and steps[: len(source.view.steps)] == source.view.steps:
                    return number, steps[len(source.view.steps) :]
        return (self.number_of(base), steps) if id(piece_of(base)._storage) in self.homes else None

    def are_all_of(self, alive: Sequence[Tensor]) -> bool:
        handed_out = {result.home for result in self.described}
        return handed_out.issuperset(range(len(self.outcome.inputs), len(self.homes))) and all(
            id(tensor) in self.numbers or id(tensor) in self.pieces for tensor in (*alive, *self.outcome.ends)
        )


def _new_leaves(recorder: TraceRecorder) -> list[int]:
    changed = [(n, source) for n, source in enumerate(recorder.sources) if source.tensor._node is not source.node]
    if not all(source.node is None and node_kind(source.tensor._node) for _, source in changed):
        raise Unreplayable
    return [number for number, _ in changed]


def _edges(recorder: TraceRecorder, outside: Sequence[Node]) -> list[int | None]:
    """The source that each edge of the region's node leads to, or None for a leaf that nobody holds."""
    by_node = {source.tensor._node: number for number, source in reversed(list(enumerate(recorder.sources)))}
    if not all(node in by_node or (isinstance(node, Leaf) and node.owner() is None) for node in outside):
        raise Unreplayable
    if any(node and not node.is_leaf and recorder.outer_targets - {node} for node in by_node):
        raise Unreplayable
    return [by_node.get(node) for node in outside]


class Replay:
    def __init__(
        self, recorder: TraceRecorder, outcome: Outcome, returned: Any, alive: Sequence[Tensor], label: str
    ) -> None:
        """`alive` has the handles that were made in the call, and outlived it."""
        leaves, self.structure = trees.flatten(returned)
        if not (
            recorder.can_replay and outcome.is_collapsed and all(isinstance(x, (Tensor, *IMMUTABLE)) for x in leaves)
        ):
            raise Unreplayable
        self.plan, self.label, self.ports = outcome.plan, label, len(outcome.ends)
        self.new_leaves, self.edges = _new_leaves(recorder), _edges(recorder, outcome.outside)

        # Each of the program's inputs is a constant, is produced anew, or is found through the first source on it.
        sources, program = recorder.sources, self.plan.program
        firsts = {source.value: number for number, source in reversed(list(enumerate(sources)))}
        places = {value: place for place, value in enumerate(outcome.inputs)}
        self.constants = [None if value in firsts else given for value, given in outcome.inputs.items()]
        self.produced = [(places[value], produce) for value, produce in recorder.producers.items()]
        self.sourced = [(places[value], number, sources[number].offset) for value, number in firsts.items()]
        self.buffers = [(places[value], low) for value, low in program.inputs]
        self.written = [places[value] for value in program.written]
        self.fetches, self.guards = fetches_for(recorder), list(guards_for(recorder, firsts, program.written))

        results = _Results(recorder, outcome)
        self.leaves = [(results.number_of(x), None) if isinstance(x, Tensor) else (None, x) for x in leaves]
        finals = {owner: sources[owner].tensor._grad for owner in recorder.gradients}
        self.gradients = [(owner, None if grad is None else results.number_of(grad)) for owner, grad in finals.items()]
        self.results = results.described
        if not results.are_all_of(alive):
            raise Unreplayable
        self.direct = self._direct_form()
        held = [piece_of(fetch.held)._storage for fetch in self.fetches if fetch.held is not None]
        charge_for_holding([*held, *(constant[0] for constant in self.constants if constant)])

    def _direct_form(self) -> Direct | None:
        """If all that a replay does is to make one new tensor from its arguments, as most fused ops' do."""
        program, first_output = self.plan.program, len(self.constants)
        if self.fetches or self.guards or self.written or self.ports or self.gradients:
            return None
        if self.new_leaves or self.structure is not None or len(self.results) != 1:
            return None
        result, arguments = self.results[0], {place: (number, offset) for place, number, offset in self.sourced}
        meta = result.meta
        if result != _Result(first_output, 0, meta, None, None, None) or program.output_bytes != [meta.nbytes]:
            return None
        buffers: list[Any] = []
        slots, producers = [], dict(self.produced)
        numbers = {place: number for number, (place, low) in enumerate(self.buffers) if not low}
        if not producers.keys() <= numbers.keys():  # each has to run, in its turn
            return None
        for place, low in self.buffers:
            constant = self.constants[place]
            if constant is None and arguments[place][1] != low:
                return None
            slots += [(len(buffers), arguments[place][0])] if constant is None else []
            buffers.append(constant and bytes_from(constant[0].memory, constant[1] + low))
        return Direct(program.execute, buffers, slots, [(numbers[place], run) for place, run in self.produced], meta)

    def run_directly(self, arguments: list[Tensor]) -> Tensor:
        execute, buffers, slots, produced, meta = self.direct  # type: ignore[misc]
        buffers = buffers.copy()
        for place, number in slots:
            data = arguments[number]._data
            buffers[place] = data_of(piece_of(arguments[number])) if data is None else data
        for place, produce in produced:
            buffers[place] = produce()
        result = fresh(meta)
        execute(*buffers, result._data)
        return result

    def sources_for(self, arguments: list[Tensor]) -> list[Tensor] | None:
        """The tensors that a replay would read now, or None if it would not do what the function would."""
        sources = arguments.copy()
        if self.fetches and not fetch_into(sources, self.fetches):
            return None
        for holds in self.guards:
            if not holds(sources):
                return None
        return sources

    def run(self, sources: list[Tensor]) -> Any:
        for number in self.new_leaves:
            sources[number].requires_grad_()
        homes: list[Any] = self.constants.copy()
        for place, number, offset in self.sourced:
            piece = sources[number]
            if piece._data is None:
                data_of(piece := piece_of(piece))
            homes[place] = piece._storage, piece._offset - offset
        for place, produce in self.produced:
            homes[place] = Storage(_as_memory(produce())), 0
        for place in self.written:
            homes[place][0].prepare_for_write()
            homes[place][0].version += 1
        buffers = []
        for place, low in self.buffers:
            storage, origin = homes[place]
            buffers.append(bytes_from(storage.memory, origin + low) if origin + low else storage.memory)
        for memory in self.plan.program.run(buffers):
            homes.append((Storage(memory), 0))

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
                tensor._storage, tensor._view = sources[view[0]]._storage, View.of(sources[view[0]], view[1])
            sources.append(tensor)
        for owner, grad in self.gradients:
            sources[owner]._grad = None if grad is None else sources[grad]
        if self.structure is None and self.leaves[0][0] is not None:
            return sources[self.leaves[0][0]]
        return trees.unflatten(self.structure, [leaf if n is None else sources[n] for n, leaf in self.leaves])


def _as_memory(value: Any) -> Any:
    return value.reshape(-1).view("uint8") if hasattr(value, "reshape") else value
