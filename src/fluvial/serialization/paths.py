"""The paths by which stored files name fluvial's classes and functions. They stay valid when its files move."""

from __future__ import annotations

import functools
import itertools
import sys
from typing import Any

from fluvial.serialization import pickled

# They publish what is defined outside their own folders.
_GATHERING = "fluvial.nn", "fluvial.nn.functional", "fluvial.sbp", "fluvial.linalg", "fluvial.special", "fluvial.fft"
_RESULTS = "fluvial.return_types"


def stable_path(obj: Any) -> str | None:
    """Such as "fluvial.nn:Linear". None for what is not fluvial's, or has no such path."""
    module, name = getattr(obj, "__module__", None), getattr(obj, "__name__", None)
    is_own = isinstance(module, str) and module.partition(".")[0] == "fluvial" and isinstance(name, str)
    return _search(obj, str(module), str(name)) if is_own else None


@functools.lru_cache(maxsize=1024)
def _search(obj: Any, module: str, name: str) -> str | None:
    for key, place in pickled.INTERNALS.items():
        if place == f"{module}:{name}":
            return f"{pickled.__name__}:{key}"
    for namespace in (*itertools.accumulate(module.split("."), "{}.{}".format), *_GATHERING):
        if _public(f"{namespace}.{name}") is obj:
            return f"{namespace}:{name}"
    results = _public(_RESULTS)  # which go by the names of their ops
    return next((f"{_RESULTS}:{op}" for op in results.__all__ if getattr(results, op) is obj), None)


def _public(path: str) -> Any:
    found: Any = sys.modules["fluvial"]
    for part in path.split(".")[1:]:
        if part.startswith("_") or part not in getattr(found, "__all__", dir(found)):
            return None
        found = getattr(found, part)
    return found
