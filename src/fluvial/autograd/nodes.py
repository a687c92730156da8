"""The tape: nodes, and how a primitive call becomes one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

from fluvial.autograd.rules import Rules, rules_for
from fluvial.compiler.staging import run_staged
from fluvial.core.dispatch import tape
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias

if TYPE_CHECKING:
    from fluvial.autograd.replicas import Replicas

_new = object.__new__
next_order = itertools.count().__next__
Hook = Callable[[Tensor], Tensor | None]


class Node:
    """Takes one tensor's gradient, and gives gradients to the nodes on its `edges`.

    All kinds have the same slots, so that a `Port` can turn into the node that it stood for.
    """

    __slots__ = ("__weakref__", "edges", "hooks", "index", "order", "origin", "ports", "rules", "saved")
    is_leaf = False
    origin: str  # the stack of the forward call; set only under `detect_anomaly`

    def __init__(self, edges: Sequence[Node] = ()) -> None:
        self.edges = edges
        self.order: float = next_order()  # greater than that of every node on its edges
        self.hooks: dict[int, Hook] | None = None

    def backward(self, grad: Any, needs: int, retain: bool) -> Sequence[Any]:
        """A gradient or None for each edge, of which `needs` has a bit for those wanted."""
        return ()

    def dissolve(self) -> None:
        """If this node stands for a stretch of tape, put that back, so that it can be looked into."""

    def dissolve_if_entangled(self) -> None:
        """`dissolve`, if gradient could pass through this node's tensor unseen."""

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node, int], ...]:
        """The nodes that this one gives gradients to, each with the number of its result."""
        edges = self.edges[0].edges if isinstance(self, Port) else self.edges
        return tuple((edge, edge.index if isinstance(edge, Port) else 0) for edge in edges)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Leaf(Node):
    __slots__ = ("afterwards", "owner", "replicas")
    is_leaf = True

    def __init__(self, owner: Tensor) -> None:
        super().__init__()
        self.owner = ref(owner)
        self.afterwards: dict[int, Callable[[Tensor], None]] = {}  # hooks for when its `grad` has been updated
        self.replicas: ref[Replicas] | None = None  # if its gradient is averaged with those of other ranks

    @property
    def variable(self) -> Tensor | None:
        return self.owner()


class ByResult(dict[int, Tensor]):
    """The gradients of a node with several results. Each comes from that result's own port."""

    def __add__(self, other: ByResult) -> ByResult:
        return ByResult(
            self | {number: self[number] + grad if number in self else grad for number, grad in other.items()}
        )


class Port(Node):
    """One result of a node that has several."""

    __slots__ = ()
    index: int

    def __init__(self, parent: Node, index: int) -> None:
        self.edges, self.order, self.hooks, self.index = (parent,), next_order(), None, index

    def backward(self, grad: Any, needs: int, retain: bool) -> Sequence[Any]:
        return (ByResult({self.index: grad}),)

    def dissolve(self) -> None:
        self.edges[0].dissolve()

    def dissolve_if_entangled(self) -> None:
        self.edges[0].dissolve_if_entangled()

    def name(self) -> str:
        return self.edges[0].name()


def freed_error(name: str) -> Exception:
    return RuntimeError(
        f"Trying to backward through the graph a second time, but {name} has already freed its saved tensors."
        " Pass retain_graph=True to the earlier call of backward() or autograd.grad()."
    )


def modified_error(name: str, suspects: Sequence[Meta]) -> Exception:
    return RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace operation:"
        f" {' or '.join(map(repr, suspects))}, which {name} saved."
        " Use the out-of-place form of that operation, or clone the tensor before it."
    )


class SavingNode(Node):
    """The node of an op."""

    __slots__ = ()
    saved: Collection[tuple[Tensor, int]] | None  # each with its version; None once freed
    ports: dict[int, ref[Port]]

    def unpack(self, retain: bool) -> list[Tensor]:
        kept, saved = self.saved, []
        if kept is None:
            raise freed_error(self.name())
        for tensor, version in kept:
            if tensor._storage.version != version:
                raise modified_error(self.name(), [tensor._meta])
            saved.append(tensor)
        if saved and not retain:
            self.saved = None
        return saved

    def port(self, number: int) -> Port:
        port = self.ports[number]() if number in self.ports else None
        if port is None:
            port = Port(self, number)
            self.ports[number] = ref(port)
        return port

    def announce(self, results: Sequence[Tensor]) -> None:
        """Show this new node to the modes that follow the tape."""
        recorder, level = state.recorder, results[0]._level
        if recorder is not None and (level is None or not level.depth):
            for tensor in results:
                recorder.tracked.append(ref(tensor))
            if recorder.is_static:
                for tensor, _ in self.saved or ():
                    recorder.claim(tensor)
        for observe in state.observers:
            observe(self)


class PrimitiveNode(SavingNode):
    __slots__ = ()
    rules: Rules

    def name(self) -> str:
        return f"{self.rules.call.primitive.name}Backward"

    def backward(self, grad: Any, needs: int, retain: bool) -> Sequence[Any]:
        rules = self.rules
        if rules.hands_on:
            return grad, grad
        saved = self.unpack(retain)
        if state.grad_enabled:
            for place, number in enumerate(rules.saved_results, len(rules.saved_operands)):
                if number in rules.tracked_results:
                    saved[place] = alias(saved[place], self.port(number) if rules.has_several_results else self)
        elif rules.programs is not None:
            if rules.has_several_results:
                return run_staged(rules.programs, rules.evaluate_flat, (needs, *grad), [*grad.values(), *saved])
            return run_staged(rules.programs, rules.evaluate_flat, needs, [grad, *saved])
        return rules.evaluate(grad, saved, needs)


def record(call: Call, tracked: int, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    rules = call.tape_rules.get(tracked) or rules_for(call, tracked)
    if not rules.makes_node:
        return
    node = _new(PrimitiveNode)
    node.rules = rules
    node.order = next_order()
    node.hooks = None
    node.edges = edges = []
    for number in rules.differentiable:
        edges.append(operands[number]._node)
    # Saved tensors get handles of their own: the user's may be rebound, and a result's would form a cycle.
    node.saved = saved = []
    for number in rules.saved_operands:
        x = operands[number]
        saved.append((alias(x, x._node), x._storage.version))
    for number in rules.saved_results:
        x = results[number]
        saved.append((alias(x), x._storage.version))

    if rules.has_several_results:
        node.ports = {}
        for number in rules.tracked_results:
            results[number]._node = node.port(number)
    else:
        results[0]._node = node
    recorder = state.recorder
    if recorder is None:
        if state.observers:
            node.announce(results)
    elif recorder.is_static or state.observers or rules.has_several_results or results[0]._level is not None:
        node.announce(results)
    else:  # all that `announce` would do
        recorder.tracked.append(ref(results[0]))


def _saves_first_operand(call: Call, tracked: int) -> bool:
    return 0 in rules_for(call, tracked).saved_operands


tape.record, tape.saves_first_operand = record, _saves_first_operand
