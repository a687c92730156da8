"""Convolution and its two gradients.

They are the three partial derivatives of one trilinear form in the input, the weight and the output, so the
derivatives of each are the other two.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluvial.core.device import Backend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Label, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir.steps import Operand, Step
from fluvial.ir.window import Window
from fluvial.primitives.joining import channels_last_order
from fluvial.primitives.matmul import check_same_dtype
from fluvial.primitives.reductions import sum_over

Sizes = tuple[int, ...]


def image_like(shape: Sequence[int], *operands: Meta) -> Meta:
    """A new batch of images, with channels last if an operand has them there."""
    return operands[0].fresh(shape, order=next(filter(None, map(channels_last_order, operands)), None))


class _Trilinear(Primitive):
    """Each operand and the result play a role: the image `x`, the weight `w`, or the convolved image `y`."""

    roles: tuple[str, str, str]  # of the first two operands and the result

    def labels(self, call: Call) -> Labels:
        spatial = [None] * len(call.named["window"].size)
        inputs, outputs = ("in", "out") if call.named["groups"] == 1 else (None, None)
        by_role: dict[str, list[Label]] = {"x": ["n", inputs], "w": [outputs, inputs], "y": ["n", outputs]}
        first, second, result = ([*by_role[role], *spatial] for role in self.roles)
        summed = [label for label in first if label is not None and label not in result]
        bias: list[Label] = [outputs]
        return Labels([first, second, bias][: len(call.operands)], [result], summed)

    def multiplications(self, call: Call) -> int:
        metas = dict(zip(self.roles, (*call.operands[:2], call.result)))
        return metas["y"].numel * math.prod(metas["w"].shape[1:])

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        window, groups, spatial = call.attributes
        first, second = operands[:2]
        if batched[0] and not batched[1] and self.roles[1] == "w":
            result = self(first.flatten(0, 1), second, attributes=call.attributes).unflatten(0, (size, first.shape[1]))
        else:  # each member of the batch becomes groups of its own
            merged = []
            for x, is_batched, role in zip(operands, batched, self.roles[:2]):
                x = x if is_batched else x.expand(size, *x.shape)
                merged.append(x.flatten(0, 1) if role == "w" else x.transpose(0, 1).flatten(1, 2))
            result = self(*merged, attributes=(window, groups * size, spatial))
            dim = 0 if self.roles[2] == "w" else 1
            result = result.unflatten(dim, (size, call.result.shape[dim])).transpose(0, dim)
        for bias in operands[2:]:
            result = result + bias.view(*bias.shape[:-1], 1, bias.shape[-1], *[1] * len(window.size))
        return result


class Convolution(_Trilinear):
    roles = "x", "w", "y"
    linear_in = ("w", "bias"), ("x", "bias")

    def infer(self, x: Meta, w: Meta, bias: Meta | None = None, *, window: Window, groups: int, spatial: Sizes) -> Meta:
        check_same_dtype(x, w, bias)
        return image_like((x.shape[0], w.shape[0], *spatial), x, w)

    def lower(self, backend: Backend, out: Operand, *inputs: Operand, **named: Any) -> list[Step]:
        return backend.convolution(out, inputs[0], inputs[1], (*inputs, None)[2], named["window"], named["groups"])

    def vjp_x(self, grad: Tensor, w: Tensor, window: Window, groups: int, call: Call) -> Tensor:
        return input_grad(grad, w, attributes=(window, groups, call.operands[0].shape[2:]))

    def vjp_w(self, grad: Tensor, x: Tensor, window: Window, groups: int) -> Tensor:
        return weight_grad(grad, x, attributes=(window, groups, window.size))

    def vjp_bias(self, grad: Tensor) -> Tensor:
        return sum_over(grad, (-grad.ndim, *range(2 - grad.ndim, 0)))


class InputGrad(_Trilinear):
    roles = "y", "w", "x"
    linear_in = ("w",), ("y",)

    def infer(self, y: Meta, w: Meta, *, window: Window, groups: int, spatial: Sizes) -> Meta:
        return image_like((y.shape[0], w.shape[1] * groups, *spatial), y, w)

    def lower(self, backend: Backend, out: Operand, y: Operand, w: Operand, **named: Any) -> list[Step]:
        return backend.convolution_input_grad(out, y, w, named["window"], named["groups"])

    def vjp_y(self, grad: Tensor, w: Tensor, window: Window, groups: int, call: Call) -> Tensor:
        return convolution(grad, w, attributes=(window, groups, call.operands[0].shape[2:]))

    def vjp_w(self, grad: Tensor, y: Tensor, window: Window, groups: int) -> Tensor:
        return weight_grad(y, grad, attributes=(window, groups, window.size))


class WeightGrad(_Trilinear):
    roles = "y", "x", "w"
    linear_in = ("x",), ("y",)

    def infer(self, y: Meta, x: Meta, *, window: Window, groups: int, spatial: Sizes) -> Meta:
        return y.fresh((y.shape[1], x.shape[1] // groups, *spatial))

    def lower(self, backend: Backend, out: Operand, y: Operand, x: Operand, **named: Any) -> list[Step]:
        return backend.convolution_weight_grad(out, y, x, named["window"], named["groups"])

    def vjp_y(self, grad: Tensor, x: Tensor, window: Window, groups: int, call: Call) -> Tensor:
        return convolution(x, grad, attributes=(window, groups, call.operands[0].shape[2:]))

    def vjp_x(self, grad: Tensor, y: Tensor, window: Window, groups: int, call: Call) -> Tensor:
        return input_grad(y, grad, attributes=(window, groups, call.operands[1].shape[2:]))


convolution, input_grad, weight_grad = Convolution(), InputGrad(), WeightGrad()
