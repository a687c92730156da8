"""Tensors that register themselves with the module that they are assigned to."""

from __future__ import annotations

from typing import Self, TypeVar

from fluvial.core.tensor import Tensor, alias
from fluvial.ops import empty

T = TypeVar("T", bound=Tensor)


def _leaf(cls: type[T], data: Tensor | None, requires_grad: bool) -> T:
    if data is not None and not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: expected a tensor, but got {type(data).__name__}. Use `fluvial.tensor`.")
    leaf = object.__new__(cls)
    alias(empty(0) if data is None else data.detach(), into=leaf).requires_grad_(requires_grad)
    return leaf


class Parameter(Tensor):
    """A tensor that a module learns. It shares the memory of `data`.

    >>> Parameter(flow.ones(2))
    Parameter containing:
    tensor([1., 1.], requires_grad=True)
    """

    __slots__ = ()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _leaf(cls, data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module keeps but does not learn. It is in the state dict if it is `persistent`.

    >>> module = flow.nn.Module()
    >>> module.total = Buffer(flow.zeros(1))
    >>> list(module.state_dict())
    ['total']
    """

    __slots__ = ()
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _leaf(cls, data, getattr(data, "requires_grad", False))
        buffer.persistent = persistent
        return buffer
