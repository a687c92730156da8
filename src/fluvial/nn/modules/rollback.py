"""Undoes what Python does to modules and optimizers: after a failed load, or a trace whose tensors get no values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fluvial.core.tensor import Tensor, alias
from fluvial.nn.parameter import is_lazy


def _identities(container: Any) -> list[int]:
    return list(map(id, [*container, *container.values()] if isinstance(container, dict) else container))


def restorer(holders: Iterable[Any]) -> Callable[[], None]:
    """What puts back the holders' attributes, the contents of their dicts, lists and sets, and rebound tensors."""
    containers: list[Any] = [vars(holder) for holder in holders]
    containers += [value for own in containers for value in own.values() if isinstance(value, dict | list | set)]
    saved = [(own, dict(own) if isinstance(own, dict) else list(own)) for own in containers]
    values = [value for _, old in saved for value in (old.values() if isinstance(old, dict) else old)]
    tensors = [value for value in values if isinstance(value, Tensor)]
    handles = [(tensor, alias(tensor, tensor._node), tensor._grad) for tensor in tensors if not is_lazy(tensor)]
    lazy = [(tensor, type(tensor), dict(vars(tensor))) for tensor in tensors if is_lazy(tensor)]

    def restore() -> None:
        for own, old in reversed(saved):  # attributes last, since registries write to them
            if _identities(own) != _identities(old):  # a frozen dict could be cleared, but not filled again
                own.clear()
                (own.extend if isinstance(own, list) else own.update)(old)
        for tensor, old, gradient in handles:
            if tensor._storage is not old._storage:
                alias(old, old._node, into=tensor)._grad = gradient
        for tensor, kind, attributes in lazy:
            tensor.__class__ = kind
            vars(tensor).update(attributes)

    return restore


@contextlib.contextmanager
def rolled_back(holders: Iterable[Any]) -> Iterator[None]:
    restore = restorer(holders)
    try:
        yield
    finally:
        restore()


@contextlib.contextmanager
def undone_on_failure(holders: Iterable[Any]) -> Iterator[None]:
    restore = restorer(holders)
    try:
        yield
    except BaseException:
        restore()
        raise
