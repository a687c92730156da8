"""Keeps a public namespace's own files, and what it imports for itself, out of sight."""

from __future__ import annotations

import importlib
import types
from typing import Any

from fluvial.core.arguments import explaining

_OP_PACKAGES = "fluvial.ops.", "fluvial.nn.functional."


def publish(namespace: dict[str, Any], *submodules: str, **lazy: str) -> None:
    """Set `__all__`, and what `dir` shows, to the names so far that are not modules, and to `submodules`.

    A submodule is imported when it is first used. So is each of `lazy`, a name with the module that defines it.
    Ops are made to explain wrong arguments.
    """
    package = namespace["__name__"]
    names = [name for name, value in namespace.items() if name[0] != "_" and not isinstance(value, types.ModuleType)]
    for name in names:
        if type(namespace[name]) is types.FunctionType and namespace[name].__module__.startswith(_OP_PACKAGES):
            namespace[name] = explaining(namespace[name])

    def load(name: str) -> Any:
        if name in submodules:
            return importlib.import_module(f"{package}.{name}")
        if name in lazy:
            return namespace.setdefault(name, getattr(importlib.import_module(lazy[name]), name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    namespace["__all__"] = public = sorted({*names, *submodules, *lazy})
    namespace["__dir__"] = lambda: [*public, *(name for name in namespace if name.startswith("__"))]
    namespace["__getattr__"] = load
