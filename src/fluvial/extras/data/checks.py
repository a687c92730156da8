"""Checks of arguments, and the error for a damaged file."""

from __future__ import annotations

import numbers
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from fluvial.ir import dtypes

Path: TypeAlias = str | os.PathLike[str]


def damaged(path: str, offset: int, reason: object) -> Exception:
    return RuntimeError(f"{path!r} is damaged at offset {offset}: {reason}. Restore the file, or write it again.")


def whole(caller: str, name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{caller}: {name} must be an integer, but got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{caller}: {name} must be at least {least}, but got {value}.")
    return int(value)


def sizes(caller: str, name: str, value: Any, least: int = 0, count: int | None = None) -> tuple[int, ...]:
    if not isinstance(value, Sequence) or count not in (None, len(value)):
        raise TypeError(f"{caller}: {name} must be a sequence of {count or 'some'} integers, but got {value!r}.")
    return tuple(whole(caller, f"each of {name}", size, least) for size in value)


def one_of(caller: str, name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{caller}: {name} must be one of {', '.join(map(repr, choices))}, but got {value!r}.")
    return value


def dense_dtype(caller: str, value: Any) -> dtypes.dtype:
    if not isinstance(value, dtypes.dtype):
        raise TypeError(f"{caller}: expected a dtype such as fluvial.float32, but got {value!r}.")
    return value


def text(caller: str, name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{caller}: {name} must be a string, but got {value!r}.")
    return value
