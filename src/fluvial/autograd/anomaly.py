"""Finds the forward line that led to a fault in the backward pass."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fluvial.autograd.nodes import Node, SavingNode
from fluvial.core.host import read
from fluvial.core.state import state
from fluvial.core.tensor import Tensor

_PACKAGE = str(Path(__file__).parents[1])


def _note_origin(node: SavingNode) -> None:
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_PACKAGE)]
    node.origin = "".join(traceback.format_list(frames))
    if state.recorder is not None:
        state.recorder.keeps_tape = True


def _has_nan(tensor: Tensor) -> bool:
    found = (tensor != tensor).any()
    while found._level is not None and found._level.depth:  # any member of a batch counts
        found = found._inner.any()
    return found.device.type != "meta" and bool(read(found))


def _run_node(node: Node, *args: Any, check_nan: bool) -> Sequence[Any]:
    try:
        grads = node.backward(*args)
        for number, grad in enumerate(grads if check_nan else ()):
            if isinstance(grad, Tensor) and _has_nan(grad):
                raise RuntimeError(f"Function '{node.name()}' returned nan values in its {number}th output.")
    except Exception as fault:
        origin = getattr(node, "origin", "  unknown, since it was made outside `detect_anomaly`")
        fault.add_note(f"The forward call that made {node.name()}:\n{origin.rstrip()}")
        raise
    return grads


def _with_nan_check(node: Node, *args: Any) -> Sequence[Any]:
    return _run_node(node, *args, check_nan=True)


def _without_nan_check(node: Node, *args: Any) -> Sequence[Any]:
    return _run_node(node, *args, check_nan=False)


def _switch(run_node: Any) -> Any:
    previous, state.run_node = state.run_node, run_node
    others = tuple(observer for observer in state.observers if observer is not _note_origin)
    state.observers = others if run_node is None else (*others, _note_origin)
    return previous


def is_anomaly_enabled() -> bool:
    """Whether this thread is inside `detect_anomaly`.

    >>> is_anomaly_enabled()
    False
    """
    return state.run_node is not None


class detect_anomaly(contextlib.ContextDecorator):
    """Raise where the backward pass first makes a NaN, and show the forward call that any fault there comes from.

    It is slow: nothing is fused, and each op records its stack.

    >>> x = flow.zeros(1, requires_grad=True)
    >>> try:
    ...     with detect_anomaly():
    ...         (x.sqrt() * 0).backward()
    ... except RuntimeError as fault:
    ...     print(fault)
    Function 'SqrtBackward' returned nan values in its 0th output.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._run_node = _with_nan_check if check_nan else _without_nan_check
        self._previous: list[Any] = []

    def __enter__(self) -> None:
        self._previous.append(_switch(self._run_node))

    def __exit__(self, *exception: object) -> None:
        _switch(self._previous.pop())


class set_detect_anomaly:
    """Switch `detect_anomaly` on or off at once. In a `with` statement, it holds only inside.

    >>> with set_detect_anomaly(True):
    ...     is_anomaly_enabled()
    True
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous = _switch(detect_anomaly(check_nan)._run_node if mode else None)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(self._previous)
