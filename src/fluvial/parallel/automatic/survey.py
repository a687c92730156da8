"""Traces a step without running it, and notes each choice of layout in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from fluvial.autograd.nodes import next_order
from fluvial.compiler.tracing import TraceRecorder
from fluvial.core.generator import default_generator
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, read_operands
from fluvial.core.tensor import Tensor, alias
from fluvial.distributed.advice import Advisor, advised_by
from fluvial.distributed.layout import Layout, layout_of, split_from_back
from fluvial.distributed.plans import Plan
from fluvial.distributed.randomness import bookmark
from fluvial.distributed.relayout import pin_gradient
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.sbp import sbp as Sbp
from fluvial.distributed.signatures import Signature, all_signatures
from fluvial.parallel.automatic.problem import Choice, Flow, Port, Problem
from fluvial.primitives.views import detach

_COPIES_IN_TRAINING = 4  # a parameter, its gradient and Adam's two moments


class Names:
    """Names each op by its kind and how many of that came before. Another batch size gives the same names."""

    def __init__(self) -> None:
        self.counts: Counter[Hashable] = Counter()

    def next_for(self, call: Call) -> Hashable | None:
        """None for an op that only hands its operand on."""
        if call.primitive in (detach, pin_gradient):
            return None
        kind = call.primitive, *(meta.ndim for meta in call.operands + call.results)
        self.counts[kind] += 1
        return kind, self.counts[kind]


class Survey(Advisor):
    """The layouts of `parameters` are free. Gradients are reduced once in `micro_batches` runs of the step."""

    sees_every_pin = True

    def __init__(self, parameters: Sequence[Tensor] = (), micro_batches: int = 1, overrides_pins: bool = False) -> None:
        self.problem, self.micro_batches, self.overrides_pins = Problem(), micro_batches, overrides_pins
        self.ops: dict[Hashable, Choice] = {}
        self.keepers: dict[Port, Port] = {}  # for a result, the layout in which all its users find it
        self._names, self._recorder = Names(), TraceRecorder(next_order(), (), ())
        self._ports: dict[int, tuple[Port, Tensor]] = {}  # by the id of a piece, which this keeps alive
        self._forward: set[Choice] = set()
        self.parameters = [(p, self._bind(p, self._layout_choice(p._meta, [broadcast]))) for p in parameters]

    def run(self, step: Callable[[], object]) -> None:
        rewind = bookmark(default_generator)
        try:
            with advised_by(self):
                self._recorder.during(step)
        finally:
            rewind()
            for owner, gradient in self._recorder.old_gradients.values():
                owner._grad = gradient
        self._add_keepers()

    def _layout_choice(self, whole: Meta, unsplit: Sequence[Sbp] = (), present: Layout | None = None) -> Port:
        """With no `unsplit` options, it is fixed."""
        layout = present or whole.layout
        assert layout is not None
        options = []
        for sbp, count in zip(layout.sbp, layout.placement._mesh):
            splits = [split_from_back(dim) for dim in range(-whole.ndim, 0) if whole.shape[dim] >= count]
            offered = [*unsplit, *splits] if unsplit else []
            options.append([Signature((one,), (one,)) for one in dict.fromkeys([*offered, sbp])])
        self.problem.choices.append(
            Choice(layout.placement._mesh, options, [Signature((x,), (x,)) for x in layout.sbp])
        )
        return Port(self.problem.choices[-1], True, 0)

    def _bind(self, tensor: Tensor, port: Port) -> Port:
        self._ports[id(tensor._inner)] = port, tensor._inner
        return port

    def _bind_new(self, tensor: Tensor, port: Port) -> None:
        tensor._inner = alias(tensor._inner)  # on some ranks, an op may give back its operand's very piece
        self._bind(tensor, port)

    def _port(self, tensor: Tensor) -> Port:
        known = self._ports.get(id(tensor._inner))
        return known[0] if known else self._bind(tensor, self._layout_choice(tensor._meta))

    def _add_flow(self, tensor: Tensor, target: Port, layout: Layout | None = None, share: float = 1) -> None:
        source, own = self._port(tensor), layout_of(tensor)
        self.problem.flows.append(Flow(source, target, tensor._meta, (own.placement, (layout or own).placement), share))
        if self._recorder.ran_backward and source.choice in self._forward:
            self.problem.held[source] = tensor._meta.nbytes

    def note_op(self, call: Call, plan: Plan, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        name, mesh = self._names.next_for(call), plan.placement._mesh
        if name is None:
            return self._bind_new(results[0], self._port(operands[0]))
        options = [[*dict.fromkeys([*all_signatures(call, n), usual])] for n, usual in zip(mesh, plan.signatures)]
        choice = self.ops[name] = Choice(mesh, options, list(plan.signatures), call)
        self.problem.choices.append(choice)
        if not self._recorder.ran_backward:
            self._forward.add(choice)
        for number in read_operands(call):
            if operands[number]._level is not None:
                self._add_flow(operands[number], Port(choice, False, number))
        for number, result in enumerate(results):
            self._bind_new(result, Port(choice, True, number))

    def note_conversion(self, source: Tensor, result: Tensor, is_pinned: bool) -> None:
        while result._meta.layout is None:  # inside a transform
            result = result._inner
        while source._meta.layout is None:
            source = source._inner
        old, new = layout_of(source), layout_of(result)
        follows = not is_pinned and (old.placement._mesh, old.sbp) == (new.placement._mesh, new.sbp)
        port = self._port(source) if follows else self._layout_choice(result._meta)
        self._add_flow(source, port, new)
        self._bind_new(result, port)

    def note_write(self, destination: Tensor, source: Tensor) -> None:
        if source._level is not None and source.shape == destination.shape:
            self._add_flow(source, self._port(destination))

    def note_gradient(self, leaf: Tensor, gradient: Tensor) -> None:
        own, port, once = layout_of(leaf), self._port(leaf), 1 / self.micro_batches
        self.problem.held[port] = _COPIES_IN_TRAINING * leaf._meta.nbytes
        if own.of_gradient != own:  # each rank updates its share, and the parameter is gathered from those
            whole, port = port, self._layout_choice(leaf._meta, present=own.of_gradient)
            self.problem.flows.append(Flow(port, whole, leaf._meta, (own.placement, own.placement), once))
        self._add_flow(gradient, port, share=1 if own.zero and own.zero.stage > 1 else once)

    def _add_keepers(self) -> None:
        """A result with several users may be converted once, for all of them."""
        problem = self.problem
        uses = Counter(flow.source for flow in problem.flows)
        entries = []
        for source, _, whole, (placement, _), _ in problem.flows:
            if uses[source] > 1 and source.choice.call is not None and source not in self.keepers:
                present = Layout(placement, source.sbp())
                keeper = self.keepers[source] = self._layout_choice(whole, [broadcast, partial_sum], present)
                entries.append(Flow(source, keeper, whole, (placement, placement)))
        kept = self.keepers.get
        problem.flows = [
            x._replace(source=kept(x.source, x.source), target=kept(x.target, x.target)) for x in problem.flows
        ]
        problem.flows += entries
        problem.held = {kept(port, port): nbytes for port, nbytes in problem.held.items()}
        for parameter, port in self.parameters:
            problem.held.setdefault(port, parameter._meta.nbytes)
