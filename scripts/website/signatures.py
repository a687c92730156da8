"""Signatures in HTML, with the package's type aliases spelled out, and with what decorators add."""

from __future__ import annotations

import functools
import html
import inspect
import re
import sys
import typing
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

import fluvial
from scripts.public_names import is_ours, takes_out, unpacked


class Verbatim(str):
    __repr__ = str.__str__


def signature(name: str, function: Any, *, drop_first: bool = False) -> str:
    """How a function or class is called. `drop_first` leaves out a method's `self`."""
    try:
        found = inspect.signature(function)
    except ValueError:  # a subclass of a builtin
        return _title(name)
    scope = _scope(function)
    given = list(found.parameters.values())
    if drop_first and given and given[0].kind is not Parameter.VAR_POSITIONAL:
        del given[0]
    parameters = {each.name: each for parameter in given for each in unpacked(parameter, scope)}
    if inspect.isfunction(function) and takes_out(function):
        parameters.setdefault("out", Parameter("out", Parameter.KEYWORD_ONLY, default=None))
    shown = [
        each.replace(annotation=_type(each.annotation, scope), default=_default(each.default))
        for each in sorted(parameters.values(), key=lambda each: each.kind)
        if not each.name.startswith("_")
    ]
    returns = _type(found.return_annotation, scope)
    ending = "" if inspect.isclass(function) or returns is Parameter.empty else f" → {html.escape(returns)}"
    *others, last = [*_parts(shown)] or [""]
    spans = [f"<span>{part},</span> " for part in others]  # a long signature wraps between these
    return f"{_title(name)}({''.join(spans)}<span>{last})</span>{ending}"


def property_signature(name: str, member: Any) -> str:
    getter = getattr(member, "fget", None) or getattr(member, "func", None)
    returns = getattr(getter, "__annotations__", {}).get("return")
    return _title(name) + (html.escape(f": {_type(returns, _scope(getter))}") if returns else "")


def value_signature(name: str, value: Any) -> str:
    """With what it prints as, unless that says no more than its name."""
    shown = repr(value)
    return _title(name) + ("" if shown == name or shown.startswith("<") else html.escape(f" = {shown}"))


def _title(path: str) -> str:
    prefix, dot, name = path.rpartition(".")
    return f"{prefix}{dot}<b>{name}</b>"


def _parts(parameters: list[Parameter]) -> Iterator[str]:
    for before, parameter in zip([None, *parameters], parameters):
        if before and before.kind is Parameter.POSITIONAL_ONLY and parameter.kind is not before.kind:
            yield "/"
        if parameter.kind is Parameter.KEYWORD_ONLY and (not before or before.kind < Parameter.VAR_POSITIONAL):
            yield "*"
        stars, name, rest = str(parameter).partition(parameter.name)
        yield f"{stars}<var>{name}</var>{html.escape(rest)}"


def _scope(function: Any) -> dict[str, Any]:
    """The names that its annotations may use."""
    inner = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
    return getattr(inner, "__globals__", None) or vars(sys.modules[getattr(function, "__module__", "fluvial")])


def _type(annotation: Any, scope: dict[str, Any]) -> Any:
    if annotation is Parameter.empty:
        return annotation

    def spelled(value: Any) -> str:
        return re.sub(r"\b(\w+\.)+(?=\w)", "", inspect.formatannotation(value)).replace("NoneType", "None")

    def expanded(word: re.Match[str]) -> str:
        first, *others = word[0].split(".")
        value = functools.reduce(lambda owner, name: getattr(owner, name, None), others, scope.get(first))
        is_alias = typing.get_args(value) or (inspect.isclass(value) and is_ours(value))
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
