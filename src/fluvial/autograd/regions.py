"""The end of a compiled region: its work is run, and its tape collapses into one node with a compiled backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import ref

from fluvial.autograd.engine import run_engine
from fluvial.autograd.modes import no_grad
from fluvial.autograd.nodes import Node, Port, freed_error, modified_error, next_order
from fluvial.autograd.template import Template, sketch_tape
from fluvial.compiler.program import Program, compile_program
from fluvial.compiler.recorder import Input, Recorder
from fluvial.compiler.staging import run_staged
from fluvial.core.caches import PlanCache
from fluvial.core.dispatch import refresh
from fluvial.core.meta import meta_of
from fluvial.core.state import state
from fluvial.core.storage import Snapshot, Storage
from fluvial.core.tensor import Tensor, handle
from fluvial.ir import dtypes

_BYTES = meta_of((0,), dtypes.uint8)  # a kept value is only a storage and an offset
_ALL = -1  # sets of nodes are the bits of an int
_plans = PlanCache(512)


class RegionPlan:
    """The compiled forward pass of a region, and what its backward pass keeps."""

    def __init__(self, recorder: Recorder, outputs: tuple[int, ...], template: Template | None) -> None:
        self.template = template
        self.backward_programs = PlanCache(32)
        self.used: dict[tuple[int, ...], int] = {}
        latest = {value: number for number, (value, _) in enumerate(recorder.given.values())}
        homes = latest | {value: len(recorder.inputs) + number for number, value in enumerate(outputs)}
        self.visible = len(homes)  # homes that the user can write to
        kept, savers = (template.lows, template.savers) if template else ({}, {})
        private = [value for value in kept if value not in homes]
        homes |= {value: self.visible + number for number, value in enumerate(private)}
        # For each kept value: its place among the inputs, outputs and private outputs, its offset, and its savers.
        self.kept = [(homes[value], low, savers.get(value, 0)) for value, low in kept.items()]
        self.program: Program = compile_program(recorder.calls(), [*outputs, *private], stretches=recorder.stretches)


class RegionNode(Node):
    """Stands for all the nodes of a region. Its results are the ends of the plan's template."""

    __slots__ = ("freed", "kept", "label", "plan")
    ports: list[ref[Port]]

    def __init__(self, plan: RegionPlan, edges: Sequence[Node], label: str) -> None:
        self.edges, self.order, self.hooks = edges, next_order(), None
        self.plan, self.label = plan, label
        self.kept: list[tuple[Storage, int, Snapshot | None, int]] | None = None
        self.freed = _ALL  # the template's nodes that have lost what they saved

    @property
    def template(self) -> Template:
        return self.plan.template  # type: ignore[return-value]

    def name(self) -> str:
        return f"{self.label}Backward"

    def open_ports(self, count: int) -> list[Port]:
        ports = [Port(self, index) for index in range(count)]
        self.ports = [ref(port) for port in ports]
        return ports

    def keep(self, homes: Sequence[tuple[Storage, int]]) -> None:
        """Keep what the backward pass needs, of the storages and origins of the inputs and all outputs.

        That may be more than eager execution would have saved, so a later write must not be an error. Snapshots see
        to it, and cost nothing unless such a write comes.
        """
        self.kept = kept = []
        self.freed = self.template.already_freed
        for home, low, savers in self.plan.kept:
            storage, origin = homes[home]
            # A borrowed storage's snapshot is a copy, which is not owed where eager execution saves the memory itself.
            snapshot = (
                storage.take_snapshot() if home < self.plan.visible and not (savers and storage.is_borrowed) else None
            )
            kept.append((storage, origin + low, snapshot, storage.version))

    def _kept_tensors(self) -> tuple[list[Tensor], int]:
        """The kept values, and the nodes that saved one that has been written to since."""
        tensors, stale = [], 0
        for (_, _, savers), (storage, start, snapshot, version) in zip(self.plan.kept, self.kept or ()):
            if storage.version != version:
                stale |= savers
            if snapshot is not None and snapshot.memory is not storage.memory:
                storage = Storage(snapshot.memory)
            tensors.append(handle(_BYTES, storage, start))
        return tensors, stale

    def backward(self, grad: Any, needs: int, retain: bool) -> Sequence[Any]:
        plan, template, key = self.plan, self.template, (needs, *grad)
        used = plan.used.get(key)
        if used is None:
            used = plan.used[key] = template.used_by(key[1:], needs)
        if used & self.freed:
            raise freed_error(self.name())
        kept, stale = self._kept_tensors()
        if used & stale:
            culprit = template.nodes[(used & stale).bit_length() - 1]
            raise modified_error(self.name(), [saved.meta for saved in culprit.saved or ()])
        if not retain:
            self.freed |= used
            if all(below & self.freed or not below for below in template.below_ends):
                self.freed, self.kept = _ALL, None

        def pull_back(_: object, given: Sequence[Tensor]) -> list[Tensor | None]:
            outside = [Node() for _ in range(template.outside)]
            ends = self._instantiate(given[len(grad) :], outside, next_order(), {}, ~used, 0)
            targets = [node for number, node in enumerate(outside) if needs >> number & 1]
            found = run_engine(zip([ends[end] for end in grad], given), targets, False, False)
            return [found.get(node) for node in outside]

        given = [*grad.values(), *kept]
        return pull_back(key, given) if state.recorder else run_staged(plan.backward_programs, pull_back, key, given)

    def _instantiate(
        self,
        kept: Sequence[Tensor],
        outside: Sequence[Node],
        order: float,
        reused: dict[int, Any],
        freed: int,
        stale: int,
    ) -> list[Node]:
        template = self.template
        pieces: Any = None
        if len(kept) == len(template.lows):
            with no_grad():
                if state.recorder:
                    pieces = template.saved_tensors(kept)
                else:
                    pieces = run_staged(
                        self.plan.backward_programs, lambda _, given: template.saved_tensors(given), None, kept
                    )
        return template.instantiate(pieces, outside, order, reused, freed, stale)

    def dissolve(self) -> None:
        reused = {end: port() for end, port in zip(self.template.ends, self.ports)}
        kept, stale = self._kept_tensors()
        self._instantiate(kept, self.edges, self.order, reused, self.freed, stale)

    def dissolve_if_entangled(self) -> None:
        if len(self.ports) > 1:
            self.dissolve()


class Outcome(NamedTuple):
    plan: RegionPlan
    ends: list[Tensor]  # the tracked tensors that outlived the region, in the order of the node's ports
    outside: list[Node]  # the node's edges
    storages: list[Storage]  # the recorded storages that outlived it, in the order of the program's outputs
    is_collapsed: bool
    inputs: dict[int, Input]


def finish_region(recorder: Recorder, label: str) -> Outcome:
    """Run what `recorder` holds."""
    alive = recorder.during(lambda: [refresh(x) for tracked in recorder.tracked if (x := tracked()) is not None])
    first = recorder.first_order
    ends = {x._node: x for x in alive if x._node is not None and x._node.order > first and not x._node.is_leaf}
    sketched = sketch_tape(recorder, list(ends), first) if ends and not recorder.keeps_tape else None
    sketch, outside = sketched or (None, [])
    tensors = list(ends.values())
    del ends, alive
    if sketch is not None:
        for tensor in tensors:  # lets go of the tape, and so of the values that only it held
            tensor._node = None

    storages, outputs = recorder.awaited()
    key = tuple(recorder.log), len(recorder.inputs), outputs, sketch, *recorder.stretches
    plan = _plans.get(key)
    if plan is None:
        template = sketch and Template(sketch, len(outside), recorder, outputs)
        plan = _plans.remember(key, RegionPlan(recorder, outputs, template))
    inputs = recorder.inputs
    if sketch is not None:
        node = RegionNode(plan, outside, label)
        for tensor, port in zip(tensors, node.open_ports(len(tensors))):
            tensor._node = port
    private = recorder.run(plan.program, storages)
    if sketch is not None:
        made = [(storage, 0) for storage in (*storages, *map(Storage, private))]
        node.keep([*inputs.values(), *made])
    return Outcome(plan, tensors, outside, storages, sketch is not None or not tensors, inputs)
