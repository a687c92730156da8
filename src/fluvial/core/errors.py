"""Errors that name the function the user called, however deep the fault was found."""

from __future__ import annotations

import sys
from types import FrameType
from typing import NoReturn, TypeVar

from fluvial.ir import naming

E = TypeVar("E", bound=Exception)

_PUBLIC = (
    "fluvial.twins",
    "fluvial.ops",
    "fluvial.nn.functional",
    "fluvial.extras.ops",
    "fluvial.primitives.methods",
    "fluvial.distributed.conversion",
    "fluvial.distributed.explicit",
    "fluvial.comm",
)
_INTERNAL = ("fluvial.core", "fluvial.primitives", "fluvial.compiler", "fluvial.distributed", "fluvial.backends")
_TRANSPARENT = (
    *_INTERNAL,
    "fluvial.autograd.static",
    "fluvial.autograd.inlining",
    "fluvial.autograd.replay",
    "fluvial.autograd.tracing",
    "fluvial.autograd.regions",
    "fluvial.func",
    "fluvial.overrides",
)


def error(kind: type[E], message: str) -> E:
    """`kind("function: message")`. The name is read off the stack, so calls that succeed pay nothing for it."""
    name = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith(_PUBLIC) or frame.f_code.co_qualname.startswith(("public:", "Tensor.")):
            if function.endswith("__") or function[0].isalpha():
                name = function.removeprefix("__").removesuffix("__")
        elif not module.startswith(_TRANSPARENT):
            break
        frame = frame.f_back
    made = kind(f"{name}: {message}" if name else message)
    made.is_deliberate = True  # type: ignore[attr-defined]
    return made


def published(function: object, name: str) -> None:
    """Give a generated function the name by which users, tracebacks and `error` know it."""
    code = function.__code__  # type: ignore[attr-defined]
    function.__code__ = code.replace(co_name=name, co_qualname=f"public:{name}")  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = name  # type: ignore[attr-defined]


class Unsupported:
    """Stands for a function, dtype, layout or namespace that fluvial lacks on purpose. Using it raises."""

    def __init__(self, name: str, reason: str) -> None:
        self._name, self._reason = name, reason

    def refusal(self) -> NotImplementedError:
        return error(NotImplementedError, f"{self._name} is not supported: {self._reason}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.refusal()

    def __repr__(self) -> str:
        return f"{naming.library}.{self._name}"
