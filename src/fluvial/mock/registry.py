"""What the aliases add to fluvial's namespaces, and the ways to answer for what fluvial does not have."""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Callable
from typing import Any, NoReturn

ADDITIONS: dict[str, dict[str, Any]] = {}  # by module
REDIRECTS: dict[str, str] = {}  # modules that are other ones, with all that is under them
SWITCHES: dict[str, object] = {}  # for a module, the object that holds the attributes which programs assign to


def add(module: str, *objects: Any, **named: Any) -> None:
    """Give `module`, which this creates if need be, `objects` under their own names, and `named`."""
    ADDITIONS.setdefault(module, {}).update({each.__name__: each for each in objects}, **named)
    if "." in module:
        add(module.rpartition(".")[0])


def answer(module: str, **answers: Any) -> None:
    """Add functions that each always give their one true answer."""
    add(module, **{name: _constant(value) for name, value in answers.items()})


def _constant(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def refuse(module: str, reason: str, names: str) -> None:
    """Add `names`, which can be imported, subclassed and tested for, but raise when they are called."""
    add(module, *(_refusing(module, name, reason) for name in names.split()))


def _refusing(module: str, name: str, reason: str) -> Any:
    def refusal(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{module}.{name} is not supported on fluvial: {reason}")

    made = type(name, (), {"__new__": refusal}) if name.lstrip("_")[0].isupper() else refusal
    made.__module__, made.__name__, made.__qualname__ = module, name, name
    return made


def unchanged(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A decorator that only optimises or annotates, with or without its arguments."""
    return function if callable(function) or isinstance(function, property) else unchanged


def version_of(package: str) -> str:
    site = os.path.join(os.path.dirname(__file__), "site")
    return next(iter(importlib.metadata.distributions(name=package, path=[site]))).version
