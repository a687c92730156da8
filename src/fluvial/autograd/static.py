"""Functions that run from static plans: `compile(static=True)`, and fused ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast
from weakref import ref

from fluvial.autograd.nodes import Leaf, next_order
from fluvial.autograd.regions import finish_region
from fluvial.autograd.replay import Replay, Unreplayable
from fluvial.compiler.tracing import TraceRecorder
from fluvial.core import trees
from fluvial.core.caches import PlanCache
from fluvial.core.device import CPU
from fluvial.core.dispatch import View, data_of, refresh
from fluvial.core.errors import published
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, piece_of

F = TypeVar("F", bound=Callable[..., Any])
_SIMPLE = frozenset([type(None), bool, int, float, str])
_SIGNATURES_KEPT, _REPLAYS_PER_SIGNATURE = 512, 8


def with_static_plans(function: F, label: str, otherwise: Callable[..., Any]) -> F:
    """Replay `function` for a signature that it has seen. Calls that no plan can serve go to `otherwise`."""
    replays = PlanCache(_SIGNATURES_KEPT)

    @functools.wraps(function, updated=())
    def planned(*args: Any, **kwargs: Any) -> Any:
        if state.recorder is not None or state.transforms or state.observers:
            return otherwise(*args, **kwargs)
        key: list[Any] = [state.grad_enabled]
        tensors: list[Tensor] = []
        if not _add_signature(args, key, tensors) or (kwargs and not _add_signature((kwargs,), key, tensors)):
            return otherwise(*args, **kwargs)
        try:
            known: list[Replay] = replays.get(tuple(key), ())
        except TypeError:  # an argument has no hash, so nothing tells whether it has changed
            return otherwise(*args, **kwargs)
        for replay in known:
            sources = replay.sources_for(tensors)
            if sources is not None:
                return replay.run(sources)

        def call(stand_ins: Sequence[Tensor]) -> Any:
            remaining = iter(stand_ins)
            new_args, new_kwargs = trees.map_leaves(
                lambda x: next(remaining) if isinstance(x, Tensor) else x, (args, kwargs)
            )
            return function(*new_args, **new_kwargs)

        result, new = _trace(call, tensors, label)
        if new is not None:
            replays.remember(tuple(key), [new, *known][:_REPLAYS_PER_SIGNATURE])
        return result

    return cast(F, planned)


def _add_signature(args: Sequence[Any], key: list[Any], tensors: list[Tensor]) -> bool:
    """Returns whether all the tensors are plain or global ones, with data."""
    for arg in args:
        if type(arg) in _SIMPLE:
            key += type(arg), arg if arg else repr(arg)  # the sign of a zero matters
        elif isinstance(arg, Tensor):
            if arg._view is not None:
                refresh(arg)
            node = arg._node
            key += arg._meta, node and node.is_leaf
            tensors.append(arg)
            if arg._data is None:
                if arg._meta.device is not CPU or (arg._level is not None and arg._level.depth):
                    return False
                if arg._level is not None:
                    key.append(arg._inner._meta)
        else:
            leaves, structure = trees.flatten(arg)
            key += type(arg), arg if structure is None else structure
            if structure is not None and not _add_signature(leaves, key, tensors):
                return False
    return True


def _stand_ins(arguments: Sequence[Tensor]) -> list[Tensor]:
    """With handles of their own, arguments can be told from the same tensors reached through a closure."""
    by_original: dict[int, Tensor] = {}
    for argument in arguments:
        data_of(piece_of(argument))
        tensor = alias(argument, argument._node, into=object.__new__(type(argument)))
        tensor._view, tensor.__dict__ = argument._view, argument.__dict__
        if tensor._level is not None:
            tensor._inner = alias(tensor._inner)
        by_original[id(argument)] = tensor
    _rebase(list(by_original.values()), by_original)
    return [by_original[id(argument)] for argument in arguments]


def _rebase(tensors: Sequence[Any], new_bases: dict[int, Tensor]) -> None:
    for tensor in tensors:
        view = refresh(tensor)._view if isinstance(tensor, Tensor) else None
        if view is not None and id(view.base) in new_bases:
            tensor._view = View(new_bases[id(view.base)], view.steps)


def _trace(
    function: Callable[[Sequence[Tensor]], Any], arguments: Sequence[Tensor], label: str
) -> tuple[Any, Replay | None]:
    """Call `function`. Returns its result, and a way to repeat the call if there is one."""
    stand_ins = _stand_ins(arguments)
    recorder = TraceRecorder(next_order(), stand_ins, arguments)
    inputs = recorder.inputs
    try:
        with recorder.flushed_on_error():
            leaves, structure = trees.flatten(function(stand_ins))
            recorder.note_sources([refresh(leaf) for leaf in leaves if isinstance(leaf, Tensor)])
        outcome = finish_region(recorder, label)
    finally:
        for argument, stand_in, source in zip(arguments, stand_ins, recorder.sources):
            if stand_in._node is not source.node:
                argument._node = stand_in._node
                if isinstance(argument._node, Leaf):
                    argument._node.owner = ref(argument)
    try:
        replay = Replay(recorder, len(arguments), inputs, outcome, leaves, structure, label)
    except Unreplayable:
        replay = None
    originals = {id(stand_in): argument for stand_in, argument in zip(stand_ins, arguments)}
    _rebase(leaves, originals)
    return trees.unflatten(structure, [originals.get(id(leaf), leaf) for leaf in leaves]), replay


def fused(body: F) -> F:
    """Mark a composite that should run as few kernels and leave one tape node, forward and backward.

    Under a transform, or inside a compiled function, its body simply runs.
    """
    planned = with_static_plans(body, body.__name__.title().replace("_", ""), otherwise=body)
    published(planned, body.__name__)  # a kernel's error comes after the body has returned
    return planned
