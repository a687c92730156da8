"""Makes the functions of `fluvial.special`, which unlike other ops are not methods."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fluvial.core.dispatch import unary
from fluvial.core.errors import published
from fluvial.core.tensor import Tensor
from fluvial.ops.forms import with_out
from fluvial.primitives.pointwise import Pointwise


def described(function: Callable[..., Tensor], name: str, text: str, given: str, result: str) -> Callable[..., Tensor]:
    """`function` under `name`, with `out=`. Its example shows that the arguments `given` become `result`."""
    published(function, name)
    function.__module__ = "fluvial.special"
    function.__doc__ = f"{text}\n\n>>> flow.special.{name}({given})\ntensor([{result}])\n"
    return with_out(function)


def of_each(name: str, primitive: Pointwise, meaning: str, given: str, result: str) -> Callable[..., Tensor]:
    return described(unary(primitive), name, f"{meaning} of each element.", f"flow.tensor([{given}])", result)


def renamed(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """An op of the top level, under the name that its errors should have here."""

    @functools.wraps(function)
    def forwarding(*args: Any, **kwargs: Any) -> Tensor:
        return function(*args, **kwargs)

    published(forwarding, name)
    return forwarding
