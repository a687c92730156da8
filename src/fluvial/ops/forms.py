"""The forms of an op that are generated from its function: the method, the in-place form and `out=`."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from fluvial.core.arguments import explain, explaining, wrapping
from fluvial.core.dispatch import unary
from fluvial.core.errors import error, published
from fluvial.core.shortcuts import shortcut
from fluvial.core.state import forbid_replay, state
from fluvial.core.tensor import Tensor, alias, method, operand, tensor_argument
from fluvial.distributed.defaults import is_global_by_default
from fluvial.primitives.mutation import (
    binary_update,
    check_writable,
    is_tracked,
    update,
    update_pointwise,
    write_result,
)
from fluvial.primitives.pointwise import Binary, Pointwise

F = TypeVar("F", bound=Callable[..., Any])
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def with_numpy_names(function: F) -> F:
    """Accept `axis` for `dim` and `keepdims` for `keepdim`, as PyTorch does."""
    if "dim" not in inspect.signature(function).parameters:
        return function

    def renaming(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            for numpy_name, name in _NUMPY_NAMES.items():
                if numpy_name in kwargs and name not in kwargs:
                    kwargs[name] = kwargs.pop(numpy_name)
        try:
            return function(*args, **kwargs)
        except Exception as fault:
            explain(fault, function, args, kwargs)
            raise

    return cast(F, wrapping(renaming, function))


def with_out(function: F) -> F:
    """Add the `out=` argument. For a factory, it also gives the default dtype."""
    is_factory = "options" in inspect.signature(function).parameters

    def writing(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if out is not None and is_factory:
            if kwargs.get("dtype") is None:
                kwargs["dtype"] = tensor_argument(out).dtype
            if is_global_by_default() and getattr(out, "is_local", False) and kwargs.get("placement") is None:
                kwargs["device"] = kwargs.get("device") or out.device
        try:
            result = function(*args, **kwargs)
        except Exception as fault:
            explain(fault, function, args, kwargs)
            raise
        if out is None:
            return result
        if not isinstance(result, tuple):
            return _store(out, result)
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise error(TypeError, f"`out` must be a tuple of {len(result)} tensors.")
        return type(result)(*map(_store, out, result))

    return cast(F, wrapping(writing, function))


def _store(out: Tensor, result: Tensor) -> Tensor:
    tensor_argument(out)
    if state.grad_enabled and (is_tracked(result) or is_tracked(out)):
        raise error(RuntimeError, "`out=` cannot be differentiated, but an argument requires grad. Leave it out.")
    if out.shape != result.shape:
        forbid_replay()
        if out.numel():
            check_writable(out)
            message = f"`out` is resized from {list(out.shape)} to {list(result.shape)}. Pass an empty tensor instead."
            warnings.warn(message, stacklevel=3)
            out.resize_(result.shape)
        else:
            alias(result.new_empty(result.shape, dtype=out.dtype), into=out)
    return write_result(out, result)


def scale_may_lead(keyword: str, operands: int) -> Callable[[F], F]:
    """Accept the old order of arguments, as in `x.add_(alpha, other)`, which many optimizers still use."""

    def decorate(function: F) -> F:
        def reordering(*args: Any, **kwargs: Any) -> Any:
            if len(args) == operands + 1 and keyword not in kwargs:
                args, kwargs[keyword] = (args[0], *args[2:]), args[1]
            try:
                return function(*args, **kwargs)
            except Exception as fault:
                explain(fault, function, args, kwargs)
                raise

        return cast(F, wrapping(reordering, function))

    return decorate


def op(function: F) -> F:
    """A function that is a method too, and takes `out=`."""
    function = with_numpy_names(function)
    method(explaining(function))
    return with_out(function)


def short_op(function: F) -> F:
    """An `op` with a `shortcut`."""
    return with_out(method(shortcut(with_numpy_names(function))))


def in_place(function: F, primitive: Pointwise | None = None) -> F:
    """Bind the method `name_`. If `function` is just `primitive` when it gets no options, that runs in place."""
    explained = explaining(function)
    operator = binary_update(primitive) if isinstance(primitive, Binary) else None

    def updating(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if operator is not None and not kwargs and len(args) == 1:
            return operator(input, args[0] if isinstance(args[0], Tensor) else operand(args[0]))
        if primitive is not None and not kwargs and len(args) + 1 == len(primitive.operand_names):
            return update_pointwise(primitive, input, *map(operand, args))
        return update(explained, input, *args, **kwargs)

    published(updating, f"{function.__name__}_")
    updating._explains = True  # type: ignore[attr-defined]
    updating.__wrapped__ = function  # type: ignore[attr-defined]  # for its signature
    updating.__doc__ = f"`{function.__name__}`, in place."
    method(updating)
    return function


def pointwise(primitive: Pointwise | None = None) -> Callable[[F], F]:
    """An op with an in-place form."""
    return lambda function: op(in_place(function, primitive))


def unary_op(module: str) -> Callable[..., Callable[..., Tensor]]:
    """Makes the ops of `module` that are just a unary primitive. Their examples show that `given` becomes `result`."""

    def make(name: str, primitive: Pointwise, meaning: str, given: str, result: str) -> Callable[..., Tensor]:
        function = unary(primitive)
        published(function, name)
        function.__module__ = module
        function._explains = True  # type: ignore[attr-defined]  # it checks its one argument
        example = f">>> flow.{name}(flow.tensor([{given}]))\ntensor([{result}])\n"
        function.__doc__ = f"{meaning} of each element.\n\n{example}"
        return op(in_place(function, primitive))

    return make


def explain_methods() -> None:
    """Apply `explaining` to the composites that are only methods."""
    for name, member in list(vars(Tensor).items()):
        if inspect.isfunction(member) and member.__module__.startswith("fluvial.ops") and not name.startswith("_"):
            method(explaining(member), name)


def synonym(function: F, name: str) -> F:
    """Another name for an op, in all its forms."""

    def renamed(original: Any, name: str) -> Any:
        copy = FunctionType(original.__code__, original.__globals__, None, original.__defaults__, original.__closure__)
        copy.__kwdefaults__ = original.__kwdefaults__
        functools.update_wrapper(copy, original)
        published(copy, name)
        return copy

    for suffix in "", "_":
        if bound := getattr(Tensor, function.__name__ + suffix, None):
            method(renamed(bound, name + suffix))
    return renamed(function, name)
