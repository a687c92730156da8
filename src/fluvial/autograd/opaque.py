"""Carries an op that is given as Python functions through every level, as dispatch carries a primitive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fluvial.autograd.modes import in_grad_mode
from fluvial.autograd.nodes import SavingNode
from fluvial.core.dispatch import refresh, tracked_operands
from fluvial.core.level import deeper
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias
from fluvial.func.batching import Batching, vmap
from fluvial.func.tangents import Dual
from fluvial.func.tracking import Tracking

# Tensors by number. An op's inputs come first, and its outputs are numbered on from there.
Numbered = dict[int, Tensor]


class Opaque:
    name: str
    # Known once `forward` has run.
    saved: Sequence[int]
    differentiable_outputs: Sequence[int]

    def forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Runs with every tape off, and gives new handles."""
        raise NotImplementedError

    def backward(self, saved: Numbered, grads: Numbered) -> Numbered:
        """From the gradients of outputs to those of inputs."""
        raise NotImplementedError

    def jvp(self, tensors: Numbered, tangents: Numbered) -> Numbered:
        """From the tangents of inputs to those of outputs."""
        raise NotImplementedError


def run_opaque(op: Opaque, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    level = functools.reduce(deeper, [refresh(x)._level for x in inputs], None)
    inner = [x._inner if x._level is level else x for x in inputs]
    outputs: Sequence[Tensor]
    if isinstance(level, Batching):
        batched = {number for number, x in enumerate(inputs) if x._level is level}
        outputs = [level.wrap(y) for y in run_opaque(_Mapped(op, level, batched, len(inputs)), inner)]
    elif level is not None and not level.is_open:
        return run_opaque(op, inner)
    elif isinstance(level, Tracking):
        level.is_followed = True  # the op's Python may use anything
        outputs = [level.wrap(y) for y in level.beneath(run_opaque, op, inner)]
    elif isinstance(level, Dual):
        primals = run_opaque(op, inner)
        given = {number: tangent for number, x in enumerate(inputs) if (tangent := level.tangent_of(x)) is not None}
        pushed = op.jvp(dict(enumerate([*inner, *primals])), given) if given else {}
        outputs = [level.paired(y, pushed.get(number)) for number, y in enumerate(primals, len(inputs))]
    else:
        outputs = in_grad_mode(False, op.forward, inputs)
    tracked = tracked_operands(inputs, level) if state.grad_enabled else 0
    if tracked and op.differentiable_outputs:
        if any(deeper(level, y._level) is not level for y in outputs if isinstance(y._level, Batching)):
            raise RuntimeError(
                f"{op.name}: inside `vmap` it gave a batch, but was given none. Pass it a batched tensor."
            )
        OpaqueNode(op, tracked, [*inputs, *outputs])
    return outputs


class OpaqueNode(SavingNode):
    __slots__ = ("inputs", "op")

    def __init__(self, op: Opaque, tracked: int, tensors: Sequence[Tensor]) -> None:
        self.op = op
        self.inputs = [number for number in range(tracked.bit_length()) if tracked >> number & 1]
        super().__init__([tensors[number]._node for number in self.inputs])  # type: ignore[misc]
        self.saved = [(alias(x, x._node), x._storage.version) for x in map(tensors.__getitem__, op.saved)]
        self.ports = {}
        for number in op.differentiable_outputs:
            tensors[number]._node = self.port(number)
        self.announce([tensors[number] for number in op.differentiable_outputs])

    def name(self) -> str:
        return f"{self.op.name}Backward"

    def backward(self, grad: Any, needs: int, retain: bool) -> Sequence[Any]:
        saved = dict(zip(self.op.saved, self.unpack(retain)))
        for number in saved.keys() & self.op.differentiable_outputs:
            saved[number] = alias(saved[number], self.port(number))
        found = self.op.backward(saved, dict(grad))
        return [found.get(number) for number in self.inputs]


class _Mapped(Opaque):
    """`op` for a whole batch. Its outputs are all batched."""

    def __init__(self, op: Opaque, level: Batching, batched: set[int], inputs: int) -> None:
        self.op, self.level, self.batched, self.inputs, self.name = op, level, batched, inputs, op.name

    def forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        level = self.level
        outputs = self.op.forward([level.wrap(x) if n in self.batched else x for n, x in enumerate(inputs)])
        self.saved, self.differentiable_outputs = self.op.saved, self.op.differentiable_outputs
        return [y._inner if y._level is level else y.expand(level.size, *y.shape).clone() for y in outputs]

    def _mapped(self, rule: Callable[[Numbered, Numbered], Numbered], *groups: Numbered) -> Numbered:
        # The level of the forward pass may have closed, or be outside one that batches these gradients.
        dims = tuple({n: 0 if n in self.batched or n >= self.inputs else None for n in group} for group in groups)
        return vmap(rule, dims, randomness=self.level.randomness)(*groups)

    def backward(self, saved: Numbered, grads: Numbered) -> Numbered:
        found = self._mapped(self.op.backward, saved, grads)
        return {number: grad if number in self.batched else grad.sum(0) for number, grad in found.items()}

    def jvp(self, tensors: Numbered, tangents: Numbered) -> Numbered:
        return self._mapped(self.op.jvp, tensors, tangents)
