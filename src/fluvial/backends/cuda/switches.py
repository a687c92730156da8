"""PyTorch's switches that trade exactness for speed on a GPU. Plans are made anew when one changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

on_change: list[Callable[[], None]] = []


class _Switches:
    def __setattr__(self, name: str, value: Any) -> None:
        changes = getattr(self, name, value) != value
        super().__setattr__(name, value)
        for callback in on_change if changes else ():
            callback()


class _Matmul(_Switches):
    precision = "highest"

    @property
    def allow_tf32(self) -> bool:
        return self.precision != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        self.precision = "high" if allowed else "highest"


class _Cudnn(_Switches):
    enabled, allow_tf32, deterministic = True, True, False
    benchmark = False  # it may be set, but algorithms are always chosen by rule


class _Algorithms(_Switches):
    are_deterministic, only_warn = False, False


matmul, cudnn, algorithms = _Matmul(), _Cudnn(), _Algorithms()
