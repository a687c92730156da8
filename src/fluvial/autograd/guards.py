"""The conditions under which a replay does what the traced function would do.

A replay reads *sources*: its tensor arguments, whose metas the signature has checked, then other tensors from outside.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fluvial.autograd.nodes import Node
from fluvial.compiler.tracing import TraceRecorder
from fluvial.core.dispatch import refresh
from fluvial.core.meta import Meta
from fluvial.core.storage import any_overlap
from fluvial.core.tensor import Tensor, piece_of

Guard = Callable[[Sequence[Tensor]], bool]


def node_kind(node: Node | None) -> bool | None:
    return None if node is None else node.is_leaf


class Fetch(NamedTuple):
    """A source that is not an argument, and what it must be like."""

    held: Tensor | None  # by reference; or else
    gradient_of: int  # it is the `grad` of this earlier source
    meta: Meta
    piece_meta: Meta
    kind: bool | None


def fetches_for(recorder: TraceRecorder) -> list[Fetch]:
    owners = {grad: owner for owner, grad in recorder.gradients.items()}
    return [
        Fetch(None if n in owners else s.tensor, owners.get(n, 0), s.meta, s.piece_meta, node_kind(s.node))
        for n, s in enumerate(recorder.sources)
        if n >= recorder.argument_count
    ]


def fetch_into(sources: list[Tensor], fetches: Sequence[Fetch]) -> bool:
    for held, owner, meta, piece_meta, kind in fetches:
        tensor = sources[owner]._grad if held is None else held
        if tensor is None or refresh(tensor)._meta is not meta or node_kind(tensor._node) is not kind:
            return False
        if tensor._level is not None and tensor._inner._meta is not piece_meta:
            return False
        sources.append(tensor)
    return True


def guards_for(recorder: TraceRecorder, firsts: dict[int, int], written: Sequence[int]) -> Iterator[Guard]:
    """`firsts` has the first source on each input, by value, and `written` the inputs that the program changes."""
    sources = recorder.sources
    if recorder.conditions:
        yield _conditions_hold(recorder.conditions)
    if bare := [owner for owner, grad in recorder.gradients.items() if grad is None]:
        yield _have_no_gradient(bare)
    for number, source in enumerate(sources):
        first = firsts[source.value]
        if first != number:
            yield _still_alias(number, first, source.offset - sources[first].offset, source.node is sources[first].node)
    if written:
        yield _share_no_memory(list(firsts.values()), [firsts[value] for value in written if value in firsts])
    if recorder.ran_backward:
        yield _are_separate_and_unhooked(list({s.node: n for n, s in enumerate(sources) if s.node}.values()))


def _conditions_hold(conditions: list[tuple[Callable[[], Any], Any]]) -> Guard:
    return lambda sources: all(read() == expected for read, expected in conditions)


def _have_no_gradient(numbers: list[int]) -> Guard:
    return lambda sources: all(sources[number]._grad is None for number in numbers)


def _still_alias(number: int, first: int, distance: int, shares_node: bool) -> Guard:
    def holds(sources: Sequence[Tensor]) -> bool:
        a, b = piece_of(sources[number]), piece_of(sources[first])
        same_node = sources[number]._node is sources[first]._node
        return a._storage is b._storage and a._offset - b._offset == distance and same_node == shares_node

    return holds


def _share_no_memory(numbers: list[int], written: list[int]) -> Guard:
    def holds(sources: Sequence[Tensor]) -> bool:
        storages = {number: piece_of(sources[number])._storage for number in numbers}
        if len(set(storages.values())) < len(numbers):
            return False
        return not any_overlap([storages[number] for number in written], storages.values())

    return holds


def _are_separate_and_unhooked(numbers: list[int]) -> Guard:
    """The traced backward pass gave each of these its own gradient, and ran no Python for it."""

    def holds(sources: Sequence[Tensor]) -> bool:
        nodes: set[Any] = {sources[number]._node for number in numbers}
        return len(nodes) == len(numbers) and not any(node.hooks for node in nodes)

    return holds
