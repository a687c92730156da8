"""Names for kernels that hold from process to process, so that a cached kernel need not even be traced."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import time
import types
from pathlib import Path
from typing import Any

import numpy as np

from fluvial.ir.dtypes import dtype as DType

_PACKAGE = Path(__file__).parents[2]
_IMPORTED_AT = time.time_ns()
_PLAIN = type(None), bool, int, float, str, bytes, enum.Enum, np.ufunc


class _Unnameable(Exception):
    pass


@functools.cache
def _fingerprint() -> str | None:
    """Changes with any of the package's source, by the test that Python applies to its own cached bytecode."""
    files = {str(path): path.stat() for path in _PACKAGE.rglob("*.py")}
    # The code that runs may be older than a file, even one that was copied in with its old date.
    if not files or any(max(status.st_mtime_ns, status.st_ctime_ns) > _IMPORTED_AT for status in files.values()):
        return None
    facts = sorted((path, status.st_mtime_ns, status.st_size) for path, status in files.items())
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _function(function: types.FunctionType) -> str:
    if not function.__module__.startswith("fluvial."):
        raise _Unnameable
    code, cells = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
    place = code.co_filename, code.co_qualname, hashlib.sha256(code.co_linetable).hexdigest(), code.co_firstlineno
    return _spelled((place, cells, function.__defaults__, sorted((function.__kwdefaults__ or {}).items())))


def _spelled(value: Any) -> str:
    """Equal only for values that make the same code."""
    if isinstance(value, DType):
        return f"dtype {value._name}"
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, types.FunctionType):
        return _function(value)
    if isinstance(value, types.MethodType):
        return _spelled((value.__self__, value.__func__))
    if isinstance(value, types.BuiltinFunctionType) and isinstance(value.__self__, types.ModuleType):
        return f"{value.__module__}.{value.__name__}"
    if isinstance(value, tuple | list):
        return f"{type(value).__qualname__}({','.join(map(_spelled, value))})"
    if hasattr(value, "recipe"):  # what its code depends on
        return _spelled((type(value), value.recipe()))
    if dataclasses.is_dataclass(value):
        return _spelled((type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))))
    raise _Unnameable


def name_of(recipe: Any) -> str | None:
    """None if the recipe holds anything but plain data and this package's functions."""
    try:
        source = _fingerprint()
        return source and "recipe_" + hashlib.sha256((source + _spelled(recipe)).encode()).hexdigest()[:32]
    except (_Unnameable, OSError, RecursionError):
        return None
