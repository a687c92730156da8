"""Keeps a public namespace's own files, and what it imports for itself, out of sight."""

from __future__ import annotations

import types
from typing import Any


def publish(namespace: dict[str, Any], *submodules: str) -> None:
    """Set `__all__`, and what `dir` shows, to the names so far that are not modules, and to `submodules`."""
    names = [name for name, value in namespace.items() if name[0] != "_" and not isinstance(value, types.ModuleType)]
    namespace["__all__"] = public = sorted({*names, *submodules})
    namespace["__dir__"] = lambda: [*public, *(name for name in namespace if name.startswith("__"))]
