"""The forms of an op that are generated from its function: the method, the in-place form and `out=`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from fluvial.core.errors import error, published
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, method, operand, tensor_argument
from fluvial.primitives.mutation import is_tracked, update, update_pointwise, write_result
from fluvial.primitives.pointwise import Pointwise

F = TypeVar("F", bound=Callable[..., Any])


def with_out(function: F) -> F:
    """Add the `out=` argument."""

    @functools.wraps(function)
    def writing(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if out is None:
            return result
        if not isinstance(result, tuple):
            return _store(out, result)
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise error(TypeError, f"`out` must be a tuple of {len(result)} tensors.")
        return type(result)(*map(_store, out, result))

    published(writing, function.__name__)
    return cast(F, writing)


def _store(out: Tensor, result: Tensor) -> Tensor:
    tensor_argument(out)
    if state.grad_enabled and (is_tracked(result) or is_tracked(out)):
        raise error(RuntimeError, "`out=` cannot be differentiated, but an argument requires grad. Leave it out.")
    if out.shape != result.shape:
        if out.numel():
            raise error(RuntimeError, f"`out` is {list(out.shape)}, but the result is {list(result.shape)}.")
        alias(result.new_empty(result.shape, dtype=out.dtype), into=out)
    return write_result(out, result)


def op(function: F) -> F:
    """A function that is a method too, and takes `out=`."""
    return with_out(method(function))


def in_place(function: F, primitive: Pointwise | None = None) -> F:
    """Bind the method `name_`. If `function` is just `primitive` when it gets no options, that runs in place."""

    def updating(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if primitive is not None and not kwargs and len(args) + 1 == len(primitive.operand_names):
            return update_pointwise(primitive, input, *map(operand, args))
        return update(function, input, *args, **kwargs)

    published(updating, f"{function.__name__}_")
    updating.__doc__ = f"`{function.__name__}`, in place."
    method(updating)
    return function


def pointwise(primitive: Pointwise | None = None) -> Callable[[F], F]:
    """An op with an in-place form."""
    return lambda function: op(in_place(function, primitive))
