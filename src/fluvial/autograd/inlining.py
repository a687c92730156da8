"""Fused ops inside a recording. One that is taken as a single entry skips its Python, as it does eagerly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fluvial.autograd.engine import run_engine
from fluvial.autograd.modes import enable_grad
from fluvial.autograd.nodes import Node, PrimitiveNode, record
from fluvial.autograd.signatures import add_signature
from fluvial.compiler.fragments import Fragment, Impure
from fluvial.core import trees
from fluvial.core.caches import PlanCache
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Primitive
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, handle
from fluvial.primitives.pointwise import Elementwise

Function = Callable[[Sequence[Tensor]], Tensor]
_SIGNATURES_KEPT = 512
_UNSEEN: Any = object()


class Rerun(Primitive):
    """What the tape sees of a pointwise fused op. Its rule runs the op's body again, and differentiates that."""

    operand_names = "a", "b", "c"
    is_holomorphic = False  # the body's own rules see to complex numbers

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def infer(self, *operands: Meta, function: Function, result: Meta) -> Meta:
        return result

    def vjp(self, grad: Tensor, a: Tensor, b: Any, c: Any, function: Function, needs: Sequence[bool]) -> list[Any]:
        create_graph = state.grad_enabled

        def own(x: Tensor, is_needed: bool) -> Tensor:
            """With a node of its own, since one operand may have been made from another."""
            if create_graph:
                return x.view(x.shape) if is_needed else x
            return alias(x, Node() if is_needed else None)

        with enable_grad():
            operands = list(map(own, (a, b, c), needs))
            root: Any = function(operands)._node
        nodes: list[Any] = [x._node for x in operands]
        wanted = [node for node, is_needed in zip(nodes, needs) if is_needed]
        return list(map(run_engine([(root, grad)], wanted, create_graph, create_graph).get, nodes))


class _Entry(NamedTuple):
    fragment: Fragment
    on_tape: Call | None
    tracked: int  # a bit for each argument that the tape follows


def inlining(body: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`body`, for the calls that no static plan serves."""
    entries, rerun = PlanCache(_SIGNATURES_KEPT), Rerun(name)

    def inlined(*args: Any, **kwargs: Any) -> Any:
        recorder = state.recorder
        if recorder is None or recorder.is_static or state.transforms or state.observers:
            return body(*args, **kwargs)
        key: list[Any] = [state.grad_enabled, state.autocast, state.default_device, state.kept_fused, *kwargs]
        tensors: list[Tensor] = []
        if not add_signature((*args, *kwargs.values()) if kwargs else args, key, tensors):
            return body(*args, **kwargs)
        try:
            entry = entries.get(tuple(key), _UNSEEN)
        except TypeError:  # an argument has no hash
            entry = None
        if entry is _UNSEEN:
            entry = entries.remember(tuple(key), _entry_for(_of_tensors(body, (args, kwargs)), tensors, rerun))
        if entry is None:
            return body(*args, **kwargs)
        fragment, on_tape, tracked = entry
        _, meta, offset, _ = fragment.results[0]
        result = handle(meta, recorder.record_fragment(fragment, tensors)[0], offset)
        if tracked:
            record(on_tape, tracked, tensors, (result,))
        return result

    return inlined


def _of_tensors(body: Callable[..., Any], arguments: Any) -> Function:
    """`body` as a function of the tensors among `arguments`. It keeps none of those alive."""
    leaves, structure = trees.flatten(arguments)
    leaves = [_UNSEEN if isinstance(leaf, Tensor) else leaf for leaf in leaves]

    def function(tensors: Sequence[Tensor]) -> Tensor:
        remaining = iter(tensors)
        args, kwargs = trees.unflatten(structure, (next(remaining) if leaf is _UNSEEN else leaf for leaf in leaves))
        return body(*args, **kwargs)

    return function


def _entry_for(function: Function, tensors: Sequence[Tensor], rerun: Rerun) -> _Entry | None:
    """None unless all that the function does is to make one new tensor, for which one node can stand."""
    tracked = sum(1 << number for number, x in enumerate(tensors) if x._node is not None and state.grad_enabled)
    if any(x._level is not None for x in tensors):
        return None
    if tracked and (state.autocast or state.kept_fused is not None or len(tensors) > len(rerun.operand_names)):
        return None

    def traced(placeholders: Sequence[Tensor]) -> list[Tensor]:
        for number, x in enumerate(placeholders):
            x._node = Node() if tracked >> number & 1 else None
        result = function(placeholders)
        if not isinstance(result, Tensor) or (tracked and not _saves_only_its_arguments(result, placeholders)):
            raise Impure
        return [result]

    try:
        fragment = Fragment(traced, tensors)
    except Impure:
        return None
    result: Any = fragment.results[0]
    if not fragment.outputs or result.wrappers:
        return None
    if not tracked:
        return _Entry(fragment, None, 0)
    # Anything else would cost time to compute again.
    if not all(isinstance(call.primitive, Elementwise) for call, _, _ in fragment.entries):
        return None
    return _Entry(fragment, Call(rerun, tuple(x._meta for x in tensors), (function, result.meta)), tracked)


def _saves_only_its_arguments(result: Tensor, arguments: Sequence[Tensor]) -> bool:
    """Whether a node that saves the arguments objects to the same later writes as the tape behind `result`."""
    nodes: list[Any] = [result._node] if result._node is not None and result._view is None else []
    for node in nodes:  # grows as it is walked
        nodes += [edge for edge in node.edges if edge not in nodes]
    starts = {x._node for x in arguments if x._node is not None}
    inside = [node for node in nodes if node not in starts]
    if not starts.issubset(nodes) or any(type(node) is not PrimitiveNode for node in inside):
        return False
    saved = {tensor._storage for node in inside for tensor, _ in node.saved}
    return result._storage not in saved and all(x._storage in saved for x in arguments)
