"""Hooks on what the tape saves."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from fluvial.autograd.nodes import SavingNode
from fluvial.core.dispatch import refresh
from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, tensor_argument

__all__ = ["saved_tensors_hooks"]


class saved_tensors_hooks:
    """Inside it, the tape keeps `pack_hook(tensor)` in place of each tensor, and gets that back by `unpack_hook`.

    >>> x = flow.tensor([3.0], requires_grad=True)
    >>> with saved_tensors_hooks(lambda t: t.tolist(), flow.tensor):
    ...     y = x.square()
    >>> flow.autograd.grad(y, x)
    (tensor([6.]),)
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        state.observers = (self._pack, *state.observers)

    def __exit__(self, *exception: object) -> None:
        observers = list(state.observers)
        observers.remove(self._pack)
        state.observers = tuple(observers)

    def _pack(self, node: SavingNode) -> None:
        if type(node.saved) is list and node.saved:  # else an inner context has packed it
            outer = state.observers, state.grad_enabled
            state.observers, state.grad_enabled = (), False
            try:
                node.saved = _Packed(node.saved, self)
            finally:
                state.observers, state.grad_enabled = outer


class _Packed(Collection[tuple[Tensor, int]]):
    """Stands for a node's list of saved tensors and versions."""

    def __init__(self, saved: list[tuple[Tensor, int]], hooks: saved_tensors_hooks) -> None:
        self.unpack_hook = hooks.unpack_hook
        self.items = [
            (x if x._meta.is_number else hooks.pack_hook(alias(x, x._node)), x._meta, x._node) for x, _ in saved
        ]

    def __iter__(self) -> Iterator[tuple[Tensor, int]]:
        for packed, meta, node in self.items:
            tensor = packed if meta.is_number else self.unpack_hook(packed)
            if tensor_argument(tensor).shape != meta.shape:
                raise RuntimeError(f"saved_tensors_hooks: {meta} was packed, but {tensor._meta} was unpacked.")
            tensor = tensor if tensor.dtype is meta.dtype else tensor.detach().to(meta.dtype)
            yield alias(refresh(tensor), node), tensor._storage.version

    def __len__(self) -> int:
        return len(self.items)

    def __contains__(self, item: object) -> bool:
        return False


publish(globals())
