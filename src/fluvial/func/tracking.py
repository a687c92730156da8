"""The level of `func.grad` and `func.vjp`. It changes no op: it exists so that its tensors have a tape of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self
from weakref import ref

from fluvial.autograd.engine import run_engine
from fluvial.autograd.modes import set_grad_enabled
from fluvial.autograd.nodes import Leaf
from fluvial.core.dispatch import refresh
from fluvial.core.level import Level, next_depth
from fluvial.core.primitive import Call
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, wrapper
from fluvial.primitives.creation import zeros_like
from fluvial.primitives.mutation import is_tracked, write


class Transparent(Level):
    """A level whose tensors have the values of those that they wrap, and stand for them once it has closed."""

    def __init__(self) -> None:
        self.depth = next_depth()
        self._unwrapped_at_close: list[ref[Tensor]] = []

    @contextlib.contextmanager
    def opened(self) -> Iterator[Self]:
        try:
            with self.in_force():
                yield self
        finally:
            for watched in self._unwrapped_at_close:
                if (tensor := watched()) is not None and tensor._level is self:
                    node, view = (tensor._node, tensor._view) if self.joins_outer_tape else (tensor._inner._node, None)
                    alias(tensor._inner, node, into=tensor)._view = view

    def wrap(self, inner: Tensor) -> Tensor:
        meta = inner._meta
        wrapped = wrapper(self, meta if meta.layout is None else meta.with_layout(None), inner)
        if self.joins_outer_tape:
            self._unwrapped_at_close.append(ref(wrapped))
        return wrapped

    def unwrap(self, tensor: Any) -> Any:
        return refresh(tensor)._inner if isinstance(tensor, Tensor) and refresh(tensor)._level is self else tensor

    def adopt(self, tensor: Tensor) -> None:
        node = tensor._node if self.joins_outer_tape else None
        alias(self.wrap(alias(tensor, tensor._node)), node, into=tensor)
        self._unwrapped_at_close.append(ref(tensor))

    def unwrap_to_read(self, tensor: Tensor) -> Tensor:
        return tensor._inner

    def laid_out_like(self, gradient: Tensor, tensor: Tensor) -> Tensor:
        inner = tensor._inner
        return gradient if inner._level is None else inner._level.laid_out_like(gradient, inner)


def results_of(call: Call, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    results = call.primitive(*operands, attributes=call.attributes)
    return results if call.primitive.has_several_results else (results,)


class Tracking(Transparent):
    def __init__(self) -> None:
        super().__init__()
        # A transform differentiates even inside `no_grad`, but the tapes outside it stay off.
        self._outer_grad_enabled = state.grad_enabled

    def beneath(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` as the levels outside this one should see it."""
        if self._outer_grad_enabled or not self.is_open:
            return function(*args)
        with set_grad_enabled(False):
            return function(*args)

    def apply(self, call: Call, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        results = self.beneath(results_of, call, [x._inner if x._level is self else x for x in operands])
        if not self.is_open:
            return results
        self.is_followed = self.is_followed or any(map(is_tracked, results))
        return list(map(self.wrap, results))

    def write(self, destination: Tensor, source: Tensor) -> None:
        self.beneath(write, destination._inner, self.unwrap(source))
        self.is_followed = self.is_followed or is_tracked(destination._inner)

    def leaf(self, tensor: Tensor) -> Tensor:
        """`tensor`, as an input to differentiate by."""
        wrapped = self.wrap(refresh(tensor))
        wrapped._node = Leaf(wrapped)
        return wrapped

    def pull_back(
        self, outputs: Sequence[Tensor], cotangents: Sequence[Tensor], leaves: Sequence[Tensor], retain_graph: bool
    ) -> list[Tensor]:
        """The gradients of `leaves`, once the level has closed. The outer tapes record how they are computed."""
        seeds = [(y._node, grad) for y, grad in zip(outputs, cotangents) if y._level is self and y._node is not None]
        nodes: list[Any] = [leaf._node for leaf in leaves]
        create_graph = state.grad_enabled and (self.is_followed or any(map(is_tracked, cotangents)))
        found = run_engine(seeds, nodes, create_graph, retain_graph)
        return [
            self.laid_out_like(found[node], x) if node in found else zeros_like(x) for node, x in zip(nodes, leaves)
        ]
