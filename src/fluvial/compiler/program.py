"""Programs: recordings, compiled."""

from __future__ import annotations

import functools
import gc
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec

from fluvial.backends.executable import Executable
from fluvial.backends.timeline import Label
from fluvial.compiler.fusion import fuse, stored_buffers, unfused
from fluvial.compiler.graph import Entry, Graph, Node
from fluvial.compiler.recomputation import Recomputation, Stretch
from fluvial.core.caches import charge_for
from fluvial.core.device import CPU, backend_of
from fluvial.core.primitive import label_of
from fluvial.ir.steps import Step, Temporary

P = ParamSpec("P")
_FIRST_REPEAT = 1 << 40  # beyond any recorded value


class Program(NamedTuple):
    execute: Executable  # takes the inputs' buffers, then the outputs'
    inputs: list[tuple[int, int]]  # each one's value, and the offset at which its buffer has to start
    written: list[int]  # the inputs that it changes
    outputs: Sequence[int]
    output_bytes: list[int]
    allocators: Sequence[Callable[[int], Any]]  # of the outputs

    def run(self, buffers: Sequence[Any]) -> list[Any]:
        outputs = list(map(operator.call, self.allocators, self.output_bytes))
        self.execute(*buffers, *outputs)
        return outputs


def _without_collecting(function: Callable[P, Program]) -> Callable[P, Program]:
    """A graph is many small objects that all live to the end, so collecting among them only adds a fifth."""

    @functools.wraps(function)
    def paused(*args: P.args, **kwargs: P.kwargs) -> Program:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return function(*args, **kwargs)
        finally:
            if was_enabled:
                gc.enable()

    return paused


@_without_collecting
def compile_program(
    entries: Sequence[Entry],
    outputs: Sequence[int],
    leading_inputs: Sequence[int] = (),
    *,
    as_recorded: bool = False,
    stretches: Sequence[Stretch] = (),
) -> Program:
    """Compile what it takes to make `outputs`, and the recording's writes to its inputs and other effects.

    The program takes `leading_inputs` first, whether it needs them or not. `as_recorded` keeps every op, in order.
    """
    if stretches:
        entries = Recomputation(entries, stretches, _FIRST_REPEAT).entries
    graph = Graph(entries, outputs, not as_recorded, _FIRST_REPEAT)
    groups = unfused(graph) if as_recorded else fuse(graph)
    stored = stored_buffers(graph, groups)

    lows = dict.fromkeys(leading_inputs, 0)
    for node in graph.nodes:
        for number in node.reads() if node.overwrites is None else range(2):
            value, offset = node.places[number]
            if value not in graph.nbytes:
                lows[graph.buffer(value)] = min(offset, lows.get(graph.buffer(value), 0))
    arguments: dict[int, tuple[int | Temporary, int]] = {
        buffer: (number, -lows.get(buffer, 0))
        for number, buffer in enumerate([*lows, *map(graph.buffer, graph.outputs)])
    }

    def locate(buffer: int) -> tuple[int | Temporary, int]:
        if buffer not in arguments:
            arguments[buffer] = Temporary(graph.nbytes[buffer], on_gpu=graph.devices[buffer] is not CPU), 0
        return arguments[buffer]

    def plan_alone(node: Node) -> list[Step]:
        def operand(meta: Any, value: int, offset: int) -> Any:
            argument, start = locate(graph.buffer(value))
            return meta.operand(argument, start + offset)

        call, reads = node.call, node.reads()
        operands: Any = [operand(meta, *node.places[n]) if n in reads else None for n, meta in enumerate(call.operands)]
        offset = 0 if node.overwrites is None else node.places[0][1]
        results = [operand(meta, value, offset) for meta, value in zip(call.results, node.results)]
        return call.primitive.plan(call, results, operands)

    steps: list[Step] = []
    labels: list[Label] = []
    order = {node: number for number, node in enumerate(graph.nodes)}
    for group in groups:
        if group.loops is None or len(group.nodes) == 1:
            steps += plan_alone(group.nodes[0])
        else:
            steps += backend_of(group.nodes[0].call.device).loops(group.loops.as_nest(stored, locate))
        labels += [label_of([node.call for node in sorted(group.nodes, key=order.__getitem__)])] * (
            len(steps) - len(labels)
        )
    written = list(dict.fromkeys(buffer for buffer in graph.buffers.values() if buffer in lows))
    device = next((node.call.device for node in graph.nodes if node.call.device is not CPU), CPU)
    charge_for(steps, len(entries))
    execute = backend_of(device).link(steps, len(lows) + len(graph.outputs), labels)
    output_bytes = [graph.nbytes[value] for value in graph.outputs]
    allocators = [backend_of(graph.devices[value]).allocate for value in graph.outputs]
    return Program(execute, list(lows.items()), written, outputs, output_bytes, allocators)
