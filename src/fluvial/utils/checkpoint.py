"""Activation checkpointing: computing a stretch of the forward pass again, instead of keeping what it saved."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fluvial.autograd.graph import saved_tensors_hooks
from fluvial.autograd.modes import enable_grad
from fluvial.autograd.nodes import modified_error
from fluvial.core import trees
from fluvial.core.dispatch import refresh
from fluvial.core.generator import default_generator
from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias
from fluvial.distributed.randomness import bookmark

__all__ = ["checkpoint", "checkpoint_sequential"]


class _Stretch:
    """One checkpointed call. The tape keeps numbers in place of its saved tensors."""

    def __init__(self, function: Callable[..., Any], arguments: Any, preserve_rng_state: bool, context: Any) -> None:
        self.function, self.context = function, context
        leaves, self.structure = trees.flatten(arguments)
        self.leaves = [alias(x, refresh(x)._node) if isinstance(x, Tensor) else x for x in leaves]
        self.versions = [(x, x._storage.version) for x in self.leaves if isinstance(x, Tensor)]
        self.rewind = bookmark(default_generator) if preserve_rng_state else None
        self.autocast, self.default_device = state.autocast, state.default_device
        self.count, self.is_running = 0, True
        self.recomputed: dict[int, tuple[Tensor, int]] = {}

    def pack(self, tensor: Tensor) -> int:
        self.recomputed[self.count] = alias(tensor), tensor._storage.version  # the function may take derivatives itself
        self.count += 1
        return self.count - 1

    def unpack(self, number: int) -> Tensor:
        if number not in self.recomputed:
            self._recompute()
        return _unchanged(*(self.recomputed[number] if self.is_running else self.recomputed.pop(number)))

    def _recompute(self) -> None:
        for tensor, version in self.versions:
            _unchanged(tensor, version)
        saved: list[tuple[Tensor, int]] = []

        def keep(tensor: Tensor) -> tuple[Tensor, int]:
            saved.append((alias(tensor), tensor._storage.version))
            return saved[-1]

        args, kwargs = trees.unflatten(self.structure, self.leaves)
        with contextlib.ExitStack() as stack:
            # The backward pass may be batched, which the forward pass was not.
            stack.callback(setattr, state, "transforms", state.transforms)
            stack.callback(setattr, state, "autocast", state.autocast)
            stack.callback(setattr, state, "default_device", state.default_device)
            state.transforms, state.autocast, state.default_device = (), self.autocast, self.default_device
            if self.rewind is not None:
                stack.callback(bookmark(default_generator))
                self.rewind()
            with enable_grad(), saved_tensors_hooks(keep, lambda entry: entry[0]), self.context:
                self.function(*args, **kwargs)
        if len(saved) != self.count:
            raise RuntimeError(
                f"checkpoint: the function saved {self.count} tensors at first, but {len(saved)} when it ran again."
                " It has to do the same both times."
            )
        self.recomputed = dict(enumerate(saved))


def _unchanged(tensor: Tensor, version: int) -> Tensor:
    if tensor._storage.version != version:
        raise modified_error("checkpoint", [tensor._meta])
    return tensor


def _recorded(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    recorder: Any = state.recorder
    result = None
    recorder.begin_stretch()
    try:
        return (result := function(*args, **kwargs))
    finally:
        recorder.end_stretch(result)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,  # one method serves both, and does all that either does in PyTorch
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",  # shapes are checked either way, since kernels rely on them
    debug: bool = False,
    early_stop: bool = True,  # it allows stopping early, and the function always runs to its end
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only its arguments. The backward pass runs it again, with the same draws.

    A compiled function repeats the recorded ops instead of the Python, so it has no use for `context_fn`'s second
    context. Under a transform it is a plain call.

    >>> x = flow.tensor([3.0], requires_grad=True)
    >>> flow.autograd.grad(checkpoint(flow.square, x), x)
    (tensor([6.]),)
    """
    if debug or determinism_check not in ("default", "none"):
        raise ValueError("checkpoint: debug=True is not supported, and determinism_check must be 'default' or 'none'.")
    first_context, second_context = context_fn() if context_fn else (contextlib.nullcontext(),) * 2
    if not state.grad_enabled or state.transforms or state.recorder is not None:
        with first_context:
            return function(*args, **kwargs) if state.recorder is None else _recorded(function, args, kwargs)
    stretch = _Stretch(function, (args, kwargs), preserve_rng_state, second_context)
    observers = state.observers
    try:
        with saved_tensors_hooks(stretch.pack, stretch.unpack), first_context:
            return function(*args, **kwargs)
    except KeyboardInterrupt:  # it may have landed as the hooks were about to be removed
        state.observers = observers
        raise
    finally:
        stretch.is_running, stretch.recomputed = False, {}


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run `functions` in turn, in so many `segments`, of which all but the last are checkpointed.

    >>> checkpoint_sequential([flow.square] * 3, 2, flow.tensor(2.0))
    tensor(256.)
    """
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: {len(steps)} functions cannot make {segments} segments.")

    def run(part: Sequence[Callable[[Any], Any]], value: Any) -> Any:
        return functools.reduce(lambda value, step: step(value), part, value)

    length = len(steps) // segments
    for start in range(0, length * (segments - 1), length):
        input = checkpoint(run, steps[start : start + length], input, preserve_rng_state=preserve_rng_state)
    return run(steps[length * (segments - 1) :], input)


publish(globals())
