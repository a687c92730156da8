"""Signatures as a reader wants them: with the package's type aliases spelled out, and with what decorators add."""

from __future__ import annotations

import inspect
import re
import sys
import typing
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

import fluvial

WIDTH = 100


class Verbatim(str):
    __repr__ = str.__str__


def signature(name: str, function: Any, *, drop_first: bool = False) -> str:
    """The text of a call to a function or class. `drop_first` leaves out a method's `self`."""
    try:
        found = inspect.signature(function)
    except ValueError:  # a subclass of a builtin
        return name
    scope = _scope(function)
    given = list(found.parameters.values())
    if drop_first and given and given[0].kind is not Parameter.VAR_POSITIONAL:
        del given[0]
    parameters = {each.name: each for parameter in given for each in _unpacked(parameter, scope)}
    parameters |= {each.name: each for each in _added_by_wrappers(function) if each.name not in parameters}
    shown = [
        each.replace(annotation=_type(each.annotation, scope), default=_default(each.default))
        for each in sorted(parameters.values(), key=lambda each: each.kind)
        if not each.name.startswith("_")
    ]
    returns = _type(found.return_annotation, scope)
    ending = "" if inspect.isclass(function) or returns is Parameter.empty else f" -> {returns}"
    line = f"{name}{inspect.Signature(shown)}{ending}"
    if len(line) <= WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in _parts(shown)), f"){ending}"])


def property_signature(name: str, member: Any) -> str:
    getter = getattr(member, "fget", None) or getattr(member, "func", None)
    returns = getattr(getter, "__annotations__", {}).get("return")
    return f"{name}: {_type(returns, _scope(getter))}" if returns else name


def _parts(parameters: list[Parameter]) -> Iterator[str]:
    for before, parameter in zip([None, *parameters], parameters):
        if before and before.kind is Parameter.POSITIONAL_ONLY and parameter.kind is not before.kind:
            yield "/"
        if parameter.kind is Parameter.KEYWORD_ONLY and (not before or before.kind < Parameter.VAR_POSITIONAL):
            yield "*"
        yield str(parameter)


def _scope(function: Any) -> dict[str, Any]:
    """The names that its annotations may use."""
    inner = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
    return getattr(inner, "__globals__", None) or vars(sys.modules[getattr(function, "__module__", "fluvial")])


def _unpacked(parameter: Parameter, scope: dict[str, Any]) -> list[Parameter]:
    """`**options: Unpack[Options]` as the keywords that it stands for."""
    if not (match := re.fullmatch(r"Unpack\[(\w+)]", str(parameter.annotation))) or match[1] not in scope:
        return [parameter]
    hints = typing.get_type_hints(scope[match[1]])
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=..., annotation=hint) for name, hint in hints.items()]


def _added_by_wrappers(function: Any) -> Iterator[Parameter]:
    """Such as `out`."""
    while hasattr(function, "__wrapped__"):
        for name, default in (getattr(function, "__kwdefaults__", None) or {}).items():
            yield Parameter(name, Parameter.KEYWORD_ONLY, default=default)
        function = function.__wrapped__


def _type(annotation: Any, scope: dict[str, Any]) -> Any:
    if annotation is Parameter.empty:
        return annotation

    def spelled(value: Any) -> str:
        return re.sub(r"\b(\w+\.)+(?=\w)", "", inspect.formatannotation(value)).replace("NoneType", "None")

    def expanded(word: re.Match[str]) -> str:
        value = scope.get(word[0])
        is_alias = typing.get_args(value) or (inspect.isclass(value) and value.__module__.startswith("fluvial"))
        return spelled(value) if is_alias else word[0]

    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    return Verbatim(re.sub(r"[\w.]+", expanded, annotation) if isinstance(annotation, str) else spelled(annotation))


def _default(value: Any) -> Any:
    if value is Parameter.empty or isinstance(value, fluvial.memory_format):
        return value
    if inspect.isroutine(value) or inspect.isclass(value):
        return Verbatim(value.__name__)
    return Verbatim("...") if value is ... or repr(value).startswith("<") else value
