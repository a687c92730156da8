"""Calls a module's backward hooks, from identity nodes around its inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from fluvial.autograd.function import Function, FunctionCtx
from fluvial.core.tensor import Tensor
from fluvial.primitives.mutation import is_tracked

if TYPE_CHECKING:
    from fluvial.nn.modules.module import Module

Gradients = tuple[Tensor | None, ...]


class _Tap(Function):
    @staticmethod
    def forward(ctx: Any, on_gradients: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.on_gradients = on_gradients
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *ctx.on_gradients(grads)

    @staticmethod
    def jvp(ctx: FunctionCtx, _: None, *tangents: Tensor | None) -> Any:
        return tangents


def _tapped(values: Sequence[Any], on_gradients: Callable[[Gradients], Gradients]) -> tuple[Any, ...] | None:
    """`values`, whose gradients pass through `on_gradients` together. None if none of them has one."""
    count = len(values)
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor) and is_tracked(value)]
    if not places:
        return None

    def spread(grads: Gradients) -> Gradients:
        changed = on_gradients(tuple(map(dict(zip(places, grads)).get, range(count))))
        return tuple(changed[place] for place in places)

    tapped = dict(zip(places, _Tap.apply(spread, *(values[place] for place in places))))
    return tuple(tapped.get(place, value) for place, value in enumerate(values))


def _replaced(grads: Gradients, returned: Sequence[Tensor | None] | None) -> Gradients:
    if returned is not None and len(returned) != len(grads):
        raise RuntimeError(f"a backward hook returned {len(returned)} gradients, but was given {len(grads)}.")
    return grads if returned is None else tuple(returned)


class BackwardHooks:
    """The hooks of one call."""

    def __init__(self, module: Module, pre_hooks: list[Callable[..., Any]], hooks: list[Callable[..., Any]]) -> None:
        self.module, self.pre_hooks, self.hooks = module, pre_hooks, hooks
        self.of_outputs: Gradients | None = None

    def around_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tapped(args, self._after)
        self.untracked_inputs = (None,) * len(args) if tapped is None else None
        return tapped or args

    def around_output(self, output: Any) -> Any:
        tapped = _tapped(output if isinstance(output, tuple) else (output,), self._before)
        if tapped is None or not isinstance(output, tuple):
            return output if tapped is None else tapped[0]
        return tapped if type(output) is tuple else type(output)(*tapped)

    def _before(self, grads: Gradients) -> Gradients:
        for hook in self.pre_hooks:
            grads = _replaced(grads, hook(self.module, grads))
        self.of_outputs = grads
        if self.untracked_inputs is not None:
            self._after(self.untracked_inputs)
        return grads

    def _after(self, grads: Gradients) -> Gradients:
        of_outputs, self.of_outputs = self.of_outputs, None
        for hook in self.hooks if of_outputs is not None else ():  # a second derivative does not pass the outputs
            grads = _replaced(grads, hook(self.module, grads, of_outputs))
        return grads
