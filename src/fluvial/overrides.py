"""Subclasses of `Tensor`, and the `__torch_function__` protocol by which they take over ops.

No op tests its arguments for the protocol until the first class that uses it is defined. Then each public function has
its code swapped for code that does. So a program with no such class pays nothing, and functions keep their identity,
which subclasses use as keys.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, method
from fluvial.nn.parameter import Buffer, Parameter

__all__ = ["handle_torch_function", "has_torch_function", "is_tensor_like"]

_NAMESPACES = "fluvial.ops", "fluvial.nn.functional", "fluvial.linalg", "fluvial.fft", "fluvial.special"
_VIEW_PROPERTIES = "T", "mT", "H", "mH", "real", "imag"
_NEVER_ASKED = "__new__", "__init_subclass__", "__reduce_ex__", "__deepcopy__", "__array_wrap__", "as_subclass"
_PLAIN = {Tensor, Parameter, Buffer}


def _overriders(args: Iterable[Any]) -> list[Any]:
    """One argument of each class that has the protocol, with subclasses before their bases."""
    found: list[Any] = []
    for arg in args:
        for item in arg if type(arg) in (list, tuple) else (arg,):
            kind = type(item)
            if kind not in _PLAIN and hasattr(kind, "__torch_function__") and kind not in map(type, found):
                place = next((at for at, other in enumerate(found) if isinstance(item, type(other))), len(found))
                found.insert(place, item)
    return found


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether any of these would take over an op.

    >>> has_torch_function([flow.ones(1), 2])
    False
    """
    return state.asks_subclasses and bool(_overriders(relevant_args))


def is_tensor_like(inp: Any) -> bool:
    """Whether `inp` is a tensor, or has `__torch_function__`.

    >>> is_tensor_like([1])
    False
    """
    return hasattr(type(inp), "__torch_function__")


def handle_torch_function(public_api: Any, relevant_args: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    """Offer the call of `public_api` to each class among `relevant_args`, until one takes it."""
    overriders = _overriders(relevant_args)
    types = tuple(map(type, overriders))
    for overrider in overriders:
        result = overrider.__torch_function__(public_api, types, args, kwargs)
        if result is not NotImplemented:
            return result
    if public_api.__name__.startswith("__"):  # an operator may leave it to the other operand
        return NotImplemented
    raise TypeError(f"{public_api.__name__}: none of {types} implements it in its `__torch_function__`.")


@contextlib.contextmanager
def _not_asking() -> Iterator[None]:
    outer, state.asks_subclasses = state.asks_subclasses, False
    try:
        yield
    finally:
        state.asks_subclasses = outer


@method
def as_subclass(input: Tensor, cls: type[Tensor]) -> Tensor:
    """A view of this tensor, with its history, that is an instance of `cls`."""
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"as_subclass: expected a subclass of Tensor, but got {cls!r}.")
    with _not_asking():
        result = input.view(input.shape)
    result.__class__ = cls
    return result


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    """A leaf on the memory of `data`."""
    with _not_asking():
        result = data.detach().requires_grad_(require_grad)
    result.__class__ = cls
    return result


def _converted(value: Any, cls: type[Tensor]) -> Any:
    if isinstance(value, Tensor):
        if isinstance(value, cls):
            return value
        return _make_subclass(cls, value, True) if value.requires_grad and value.is_leaf else as_subclass(value, cls)
    if type(value) in (list, tuple):
        return type(value)(_converted(item, cls) for item in value)
    return value._make(_converted(item, cls) for item in value) if hasattr(value, "_make") else value


def __torch_function__(cls: type[Tensor], func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """By default, an op runs as usual, and its results become instances of the subclass."""
    if not all(issubclass(cls, kind) for kind in types):
        return NotImplemented
    with _not_asking():
        return _converted(func(*args, **kwargs or {}), cls)


def __init_subclass__(cls: type[Tensor]) -> None:
    has_own = cls.__torch_function__.__func__ is not __torch_function__  # type: ignore[attr-defined]
    if issubclass(cls, Parameter | Buffer) and not has_own:
        _PLAIN.add(cls)  # ops on parameters give plain tensors
    else:
        _ask_in_every_op()


method(staticmethod(_make_subclass), "_make_subclass")
method(classmethod(__torch_function__), "__torch_function__")
method(classmethod(__init_subclass__), "__init_subclass__")


@functools.cache
def _ask_in_every_op() -> None:
    members = [member for name in _NAMESPACES for member in _public_members(importlib.import_module(name))]
    members += (member for name, member in vars(Tensor).items() if name not in _NEVER_ASKED)
    members += (getattr(Tensor, name).fget for name in _VIEW_PROPERTIES)
    for function in set(filter(inspect.isfunction, members)):
        if not function.__code__.co_qualname.startswith("Tensor."):  # those only read the handle
            _ask_in(function)


def _public_members(module: Any) -> list[Any]:
    return [getattr(module, name) for name in module.__all__]


def _ask_in(function: Any) -> None:
    code = function.__code__
    body = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    body.__kwdefaults__ = function.__kwdefaults__

    def ask(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if state.asks_subclasses and (overriders := _overriders((*args, *kwargs.values()))):
            return handle_torch_function(function, overriders, *args, **kwargs)
        return body(*args, **kwargs)

    function.__signature__ = inspect.signature(function)
    function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), "_ask": ask}
    function.__code__ = _asking_code(len(code.co_freevars)).replace(co_name=code.co_name, co_qualname=code.co_qualname)


@functools.cache
def _asking_code(cell_count: int) -> CodeType:
    """Python swaps a function's code only for code with as many cells in its closure."""
    cells = "".join(f"cell{number}, " for number in range(cell_count))
    maker: Callable[..., Any] = eval(f"lambda {cells}: lambda *a, _ask, **k: _ask(a, k) if True else ({cells})")
    return maker(*[None] * cell_count).__code__


publish(globals())
