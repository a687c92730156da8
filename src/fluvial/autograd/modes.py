"""Switches for whether the tape records. Each thread has its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast, overload

from fluvial.core.state import state

F = TypeVar("F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether ops are being recorded for differentiation.

    >>> with flow.no_grad():
    ...     is_grad_enabled()
    False
    """
    return state.grad_enabled


def in_grad_mode(mode: bool, function: Callable[..., Any], *args: Any) -> Any:
    """Unlike a `with` statement, this restores the mode wherever Ctrl-C lands."""
    outer, state.grad_enabled = state.grad_enabled, mode
    try:
        return function(*args)
    finally:
        state.grad_enabled = outer


class _GradMode:
    """A context manager, and a decorator for functions and generators. Only the decorator survives every Ctrl-C."""

    mode: bool
    _is_inference: bool | None = None

    def __init__(self) -> None:
        self._previous: list[tuple[bool, bool]] = []

    def _switch(self) -> None:
        state.grad_enabled = self.mode
        if self._is_inference is not None:
            state.in_inference_mode = self._is_inference

    # Ctrl-C lands where a builtin returns, so the mode changes last on the way in, and first on the way out.
    def __enter__(self) -> None:
        self._previous.append((state.grad_enabled, state.in_inference_mode))
        self._switch()

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled, state.in_inference_mode = self._previous[-1]
        del self._previous[-1]

    def __call__(self, function: F) -> F:
        def call(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            previous = state.grad_enabled, state.in_inference_mode
            try:
                self._switch()
                return step(*args, **kwargs)
            finally:
                state.grad_enabled, state.in_inference_mode = previous

        def plain(*args: Any, **kwargs: Any) -> Any:
            return call(function, *args, **kwargs)

        def generating(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode holds while the generator runs, and not while it is suspended.
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    item = call(resume, sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as thrown:
                    resume, sent = generator.throw, thrown

        return cast(F, functools.wraps(function)(generating if inspect.isgeneratorfunction(function) else plain))


class _FixedGradMode(_GradMode):
    @overload
    def __new__(cls) -> Self: ...
    @overload
    def __new__(cls, function: Callable[..., Any]) -> Any: ...
    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)


class no_grad(_FixedGradMode):
    """Record nothing, which saves time and memory where no gradient will be asked for.

    >>> with no_grad():
    ...     (flow.ones(1, requires_grad=True) * 2).requires_grad
    False
    """

    mode = False


class enable_grad(_FixedGradMode):
    """Record, even inside `no_grad`.

    >>> with no_grad(), enable_grad():
    ...     (flow.ones(1, requires_grad=True) * 2).requires_grad
    True
    """

    mode = True


class set_grad_enabled(_GradMode):
    """Set the mode at once. In a `with` statement, or as a decorator, it holds only inside.

    >>> with set_grad_enabled(False):
    ...     is_grad_enabled()
    False
    """

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: expected True or False, but got {mode!r}.")
        super().__init__()
        self.mode, self._set_early = mode, True
        super().__enter__()

    def __enter__(self) -> None:
        if not self._set_early:
            super().__enter__()
        state.grad_enabled, self._set_early = self.mode, False

    def __call__(self, function: F) -> F:
        if self._set_early:
            self._set_early = False
            self.__exit__()
        return super().__call__(function)


class inference_mode(_GradMode):
    """`no_grad`, under the name that PyTorch gives its stricter form. The tensors that it makes are ordinary ones.

    >>> with inference_mode():
    ...     is_inference_mode_enabled(), is_grad_enabled()
    (True, False)
    """

    @overload
    def __new__(cls, mode: bool = True) -> Self: ...
    @overload
    def __new__(cls, mode: Callable[..., Any]) -> Any: ...
    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self.mode, self._is_inference = not mode, mode


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside `inference_mode`.

    >>> is_inference_mode_enabled()
    False
    """
    return state.in_inference_mode
