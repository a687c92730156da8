"""Forward mode on dual tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from fluvial.core.dispatch import refresh
from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.func.tangents import Dual
from fluvial.ir import dtypes

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]


class UnpackedDualTensor(NamedTuple):
    """A dual tensor's value, and its tangent if it has one."""

    primal: Tensor
    tangent: Tensor | None


def _current(number: int | None = None) -> Dual | None:
    if number not in (None, 0):
        raise RuntimeError(f"forward_ad: levels do not nest, so the only one is 0, but got level={number}.")
    return next((level for level in state.transforms if isinstance(level, Dual) and level.joins_outer_tape), None)


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """The scope of dual tensors. Their tangents are dropped at its end.

    >>> with dual_level():
    ...     unpack_dual(make_dual(flow.tensor(3.0), flow.tensor(1.0)).square())
    UnpackedDualTensor(primal=tensor(9.), tangent=tensor(6.))
    """
    if _current() is not None:
        raise RuntimeError("dual_level: levels do not nest. Use `func.jvp`, which does.")
    with Dual(joins_outer_tape=True).opened():
        yield 0


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A view of `tensor` that carries `tangent` through every op.

    >>> with dual_level():
    ...     unpack_dual(make_dual(flow.tensor(3.0), flow.tensor(1.0))).tangent
    tensor(1.)
    """
    active = _current(level)
    if active is None:
        raise RuntimeError("make_dual: there is no forward-mode level. Call it inside `with dual_level():`.")
    if not (dtypes.is_inexact(tensor.dtype) and dtypes.is_inexact(tangent.dtype)):
        raise ValueError(f"make_dual: expected floating-point or complex tensors, not {tensor.dtype}, {tangent.dtype}.")
    if tensor.shape != tangent.shape:
        raise RuntimeError(f"make_dual: the tangent is {list(tangent.shape)}, but the tensor is {list(tensor.shape)}.")
    if any(x._level is not None and x._level.depth >= active.depth for x in (tensor, tangent)):
        raise RuntimeError("make_dual: the tensor or its tangent is already dual, or transformed. Use `func.jvp`.")
    primal = tensor.view(tensor.shape)
    dual = active.paired(primal, tangent.to(tensor.dtype))
    dual._node = primal._node
    return dual


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The value of `tensor`, and its tangent or None.

    >>> unpack_dual(flow.tensor(3.0)).tangent is None
    True
    """
    active = _current(level)
    if active is None or refresh(tensor)._level is not active:
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(tensor._inner, active.tangent_of(tensor))


publish(globals())
