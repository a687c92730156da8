"""Errors that name the function the user called, however deep the fault was found."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn, TypeVar

from fluvial.ir import naming

E = TypeVar("E", bound=Exception)

public_names: set[str] = set()  # those of all namespaces so far, and `Tensor`'s methods

_OPS = (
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
    frames = list(_frames_in_package(sys._getframe(1)))
    name = _op_called(frames) or _other_callable_called(frames)
    made = kind(f"{name}: {message}" if name else message)
    made.is_deliberate = True  # type: ignore[attr-defined]
    return made


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _is_published(frame: FrameType) -> bool:
    return frame.f_code.co_qualname.startswith(("public:", "Tensor."))


def _frames_in_package(frame: FrameType | None) -> Iterator[FrameType]:
    """Outwards from `frame`, as far as the user's code."""
    while frame is not None and (_module_of(frame).startswith("fluvial.") or _is_published(frame)):
        yield frame
        frame = frame.f_back


def _op_called(frames: list[FrameType]) -> str | None:
    """The op that the user, or a layer, called."""
    name = None
    for frame in frames:
        module, function = _module_of(frame), frame.f_code.co_name
        if _is_published(frame) or (module.startswith(_OPS) and frame.f_code.co_qualname in public_names):
            if function.endswith("__") or function[0].isalpha():
                name = function.removeprefix("__").removesuffix("__")
        elif not module.startswith(_OPS + _TRANSPARENT):
            break
    return name


def _other_callable_called(frames: list[FrameType]) -> str | None:
    """The outermost public class, method or function, or else the layer that was running."""
    name = None
    for frame in frames:
        function, receiver = frame.f_code.co_name, frame.f_code.co_varnames[:1]
        if receiver not in (("self",), ("cls",)):
            name = function if function in public_names else name
            continue
        owner = frame.f_locals.get(receiver[0])
        cls = owner if isinstance(owner, type) else type(owner)
        if any(base.__name__ in public_names for base in cls.__mro__):
            if function == "forward":
                return cls.__name__
            name = f"{cls.__name__}.{function}" if function[0].isalpha() else cls.__name__
    return name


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
