"""Turns the confusion that a wrong argument causes deep inside an op into an error about that argument.

Arguments are held against the op's annotations only after it has failed, so calls that succeed pay nothing for it.
"""

from __future__ import annotations

import collections.abc
import functools
import inspect
import numbers
import reprlib
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from fluvial.backends.allocator import OutOfMemoryError
from fluvial.core.errors import error, published
from fluvial.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
_NUMBERS: dict[Any, Any] = {bool: numbers.Integral, float: numbers.Real, complex: numbers.Complex}


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is typing.Literal:
        return type(value) in map(type, parts)
    if origin in (collections.abc.Sequence, tuple, list):
        return isinstance(value, tuple | list) and all(_fits(item, parts[0]) for item in value)
    if kind is int:
        return isinstance(value, numbers.Integral)
    if kind in _NUMBERS:
        return isinstance(value, _NUMBERS[kind] | np.bool_)
    return kind is Any or origin is not None or not isinstance(kind, type) or isinstance(value, kind)


def _typed_arguments(function: Any, args: Any, kwargs: Any) -> Iterator[tuple[inspect.Parameter, Any, Any]]:
    body = inspect.unwrap(function)
    signature = inspect.signature(body)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError:  # Python has said what is wrong
        return
    for name, given in bound.arguments.items():
        parameter = signature.parameters[name]
        try:
            kind = eval(parameter.annotation, body.__globals__)
        except (NameError, TypeError):
            kind = Any
        for value in given if parameter.kind is parameter.VAR_POSITIONAL else (given,):
            yield parameter, kind, value


def _shown(value: Any) -> str:
    return f"a tensor of {value._meta}" if isinstance(value, Tensor) else reprlib.repr(value)


def explain(fault: Exception, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Raise a better error than `fault`, with which `function(*args, **kwargs)` has failed, if there is one."""
    if getattr(fault, "is_deliberate", False):
        return
    for parameter, kind, value in _typed_arguments(function, args, kwargs):
        if not _fits(value, kind):
            better = error(TypeError, f"`{parameter.name}` must be {parameter.annotation}, but got {_shown(value)}.")
            better.is_deliberate = False  # type: ignore[attr-defined]  # an op further out knows the user's name for it
            raise better from None
    if isinstance(fault, OutOfMemoryError):
        raise error(OutOfMemoryError, str(fault)) from None
    if isinstance(fault, OverflowError | MemoryError):
        given = ", ".join([*map(_shown, args), *(f"{name}={_shown(value)}" for name, value in kwargs.items())])
        raise error(RuntimeError, f"a number or size is too large, or not finite, in ({given}).") from fault


def wrapping(wrapper: F, function: Callable[..., Any]) -> F:
    """Make `wrapper`, which calls `explain`, pass for `function`."""
    functools.update_wrapper(wrapper, function)
    published(wrapper, function.__name__)
    wrapper._explains = True  # type: ignore[attr-defined]
    return wrapper


def explaining(function: F) -> F:
    """`function`, with its failures explained."""
    if getattr(function, "_explains", False):
        return function

    def explained(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as fault:
            explain(fault, function, args, kwargs)
            raise

    return cast(F, wrapping(explained, function))
