"""The first call of a static function, which runs its Python.

Its tensor arguments are replaced by *stand-ins*, views of all of them. With handles of their own, arguments can be told
from the same tensors reached through a closure.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from fluvial.autograd.nodes import next_order
from fluvial.autograd.regions import finish_region
from fluvial.autograd.replay import IMMUTABLE, Replay, Unreplayable
from fluvial.autograd.retention import move_ownership
from fluvial.compiler.tracing import TraceRecorder
from fluvial.core import trees
from fluvial.core.dispatch import View, data_of, refresh
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, piece_of


def trace(
    function: Callable[..., Any], args: Any, kwargs: Any, arguments: Sequence[Tensor], label: str, may_read: bool
) -> tuple[Any, Replay | None]:
    """Call `function`, whose tensors are `arguments`. Returns its result, and a way to repeat the call if any."""
    stand_ins = {id(argument): _stand_in(argument) for argument in arguments}
    originals = {id(stand_ins[id(argument)]): argument for argument in arguments}
    watched = [ref(stand_in) for stand_in in stand_ins.values()]
    given = trees.substitute((args, kwargs), stand_ins)
    try:
        returned, replay = _record(function, given, arguments, stand_ins, label, may_read)
    finally:
        trees.substitute(given, originals)
    returned = trees.substitute(returned, originals)
    del given, stand_ins
    return returned, None if any(stand_in() is not None for stand_in in watched) else replay


def _stand_in(argument: Tensor) -> Tensor:
    data_of(piece_of(argument))
    tensor = alias(argument, argument._node, into=object.__new__(type(argument)))
    tensor._view = View.of(argument, ())
    tensor.__dict__ = argument.__dict__  # the user's attributes, and `grad`
    if tensor._level is not None:
        tensor._inner = alias(tensor._inner)
    return tensor


def _record(
    function: Callable[..., Any],
    given: Any,
    arguments: Sequence[Tensor],
    stand_ins: dict[int, Tensor],
    label: str,
    may_read: bool,
) -> tuple[Any, Replay | None]:
    recorder = TraceRecorder(next_order(), [stand_ins[id(argument)] for argument in arguments], arguments)
    recorder.may_read = may_read
    leaves, structure = trees.flatten(given)
    for leaf in leaves:
        if not isinstance(leaf, (Tensor, *IMMUTABLE)) and hasattr(leaf, "__dict__"):
            recorder.note_condition(_TensorAttributes(leaf))
    grad_enabled = state.grad_enabled

    def run() -> Any:
        try:
            returned = function(*given[0], **given[1])
            recorder.note_sources([refresh(leaf) for leaf in trees.flatten(returned)[0] if isinstance(leaf, Tensor)])
            now, nesting = trees.flatten(given)
            if nesting != structure or not all(map(operator.is_, now, leaves)) or state.grad_enabled != grad_enabled:
                recorder.forbid_replay()  # it changed a list or dict that it was given, or the grad mode
            return returned
        finally:
            for argument, source in zip(arguments, recorder.sources):
                _hand_back(source.tensor, argument, recorder)

    returned, outcome = recorder.call(run, lambda: finish_region(recorder, label))
    alive = [tensor for made in recorder.handles if (tensor := made()) is not None]
    with contextlib.suppress(Unreplayable):
        return returned, Replay(recorder, outcome, returned, alive, label)
    return returned, None


def _hand_back(stand_in: Tensor, argument: Tensor, recorder: TraceRecorder) -> None:
    """Do to the argument what was done to its stand-in as a handle. Writes have reached it already."""
    view = stand_in._view
    if any(getattr(stand_in, part) != getattr(argument, part) for part in ("_storage", "_meta", "_offset")):  # rebound
        recorder.forbid_replay()
        alias(stand_in, stand_in._node, into=argument)._view = None if view is None or view.base is argument else view
    elif view is None:  # it was made a leaf
        argument._node, argument._view = stand_in._node, None
    move_ownership(stand_in, argument)


class _TensorAttributes:
    """Reads which tensors an object holds. A replay holds those by reference, so they must not have been replaced."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def __call__(self) -> list[tuple[str, int]]:
        return [(name, id(value)) for name, value in vars(self.holder).items() if isinstance(value, Tensor)]
