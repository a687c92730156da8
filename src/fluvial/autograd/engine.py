"""The one reverse-mode engine. It is iterative, runs nodes in reverse order of creation, and frees as it goes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fluvial.autograd.nodes import Node
from fluvial.core.state import state
from fluvial.core.tensor import Tensor

Taker = Callable[[Any, Tensor], bool]
_order = operator.attrgetter("order")


def run_engine(
    seeds: Iterable[tuple[Node, Tensor]],
    targets: Sequence[Node] | None,
    create_graph: bool,
    retain_graph: bool,
    take: Taker | None = None,
) -> dict[Node, Tensor]:
    """Send each seed's gradient back. Returns what reaches `targets`, or if that is None, what reaches each leaf.

    `take` is offered each leaf's gradient as soon as that is complete. What it accepts is not returned.
    """
    pending: dict[Node, Any] = {}
    # Gradients have the dtypes of the forward pass, and no subclass has a say in them.
    outer = state.grad_enabled, state.autocast, state.asks_subclasses
    state.grad_enabled, state.autocast, state.asks_subclasses = create_graph, (), False
    try:
        for root, grad in seeds:
            pending[root] = pending[root] + grad if root in pending else grad
        if state.recorder is not None:
            state.recorder.note_targets(targets or ())
        for target in targets or ():
            target.dissolve_if_entangled()
        nodes = _reachable(list(pending), targets, create_graph)
        return _propagate(nodes if take is None else _leaves_by_use(nodes), pending, targets, retain_graph, take)
    finally:
        state.grad_enabled, state.autocast, state.asks_subclasses = outer


def _reachable(roots: list[Node], targets: Sequence[Node] | None, create_graph: bool) -> list[Node]:
    """In order of creation. Nodes older than every target cannot lead to one."""
    if create_graph:
        for target in targets or ():
            target.dissolve()
    oldest = min(map(_order, targets)) if targets else -1
    seen = set(roots)
    for node in roots:  # grows as it is walked
        if create_graph:
            node.dissolve()
        for edge in node.edges:
            if edge not in seen and edge.order >= oldest:
                seen.add(edge)
                roots.append(edge)
    roots.sort(key=_order)
    return roots


def _leaves_by_use(nodes: list[Node]) -> list[Node]:
    """Each leaf just before the first node that used it, so that it runs right after that."""
    unplaced, placed = {node: None for node in nodes if node.is_leaf}, []
    for node in nodes:
        if not node.is_leaf:
            placed += [edge for edge in node.edges if unplaced.pop(edge, False) is None]
            placed.append(node)
    return [*unplaced, *placed]


def _needs(nodes: list[Node], targets: set[Node]) -> dict[Node, int]:
    """For each node that leads to a target, a bit for each edge that does."""
    needs: dict[Node, int] = dict.fromkeys(targets, 0)
    for node in nodes:
        bits, bit = 0, 1
        for edge in node.edges:
            if edge in needs:
                bits |= bit
            bit <<= 1
        if bits:
            needs[node] = bits
    return needs


def _propagate(
    nodes: list[Node], pending: dict[Node, Any], targets: Sequence[Node] | None, retain: bool, take: Taker | None
) -> dict[Node, Tensor]:
    wanted = {node for node in nodes if node.is_leaf} if targets is None else set(targets)
    needs = _needs(nodes, wanted)
    found, recorder, watch = {}, state.recorder, state.run_node
    while nodes:
        node = nodes.pop()
        grad = pending.pop(node, None)
        if grad is None:
            continue
        bits = needs.pop(node, None)
        if recorder is not None:
            recorder.note_backward(node, bool(bits))
        if node.hooks and bits is not None:
            grad = _run_hooks(node, grad)
        if node in wanted and not (take and node.is_leaf and take(node, grad)):
            found[node] = grad
        if bits:
            parts = node.backward(grad, bits, retain) if watch is None else watch(node, grad, bits, retain)
            for edge, part in zip(node.edges, parts):
                if part is not None and edge in needs:
                    earlier = pending.get(edge)
                    pending[edge] = part if earlier is None else earlier + part
    return found


def _run_hooks(node: Node, grad: Tensor) -> Tensor:
    for _, hook in sorted((node.hooks or {}).items()):
        changed = hook(grad)
        if changed is None:
            continue
        if not isinstance(changed, Tensor):
            raise TypeError(f"a gradient hook must return a tensor or None, but returned {type(changed).__name__}.")
        if (changed.shape, changed.dtype) != (grad.shape, grad.dtype):
            raise RuntimeError(f"a gradient hook was given {grad._meta}, but returned {changed._meta}. Keep both.")
        grad = changed
    return grad
