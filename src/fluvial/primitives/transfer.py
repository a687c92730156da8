"""Copies between the host and the GPU."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.device import device as Device
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import steps
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.creation import copy_of


class Transfer(Primitive):
    """`x` is dense."""

    changes_device, linear_in = True, (("x",),)

    def infer(self, x: Meta, *, device: Device, waits: bool) -> Meta:
        return x.on(device)

    def plan(self, call: Call, results: Sequence[Operand], operands: Sequence[Operand]) -> list[Step]:
        return [steps.Transfer((results[0], operands[0]), call.named["waits"])]

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Tensor:
        return transferred(operands[0], *call.attributes)

    def vjp_x(self, grad: Tensor, call: Call) -> Tensor:
        return grad.to(call.operands[0].device)


transfer = Transfer()


def transferred(x: Tensor, device: Device, waits: bool = True) -> Tensor:
    """Unless it `waits`, a pinned `x` must not change until the GPU has read it."""
    return transfer(x if x._meta.is_dense else copy_of(x), attributes=(device, waits))
