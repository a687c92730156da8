"""Convolution and its two gradients: which method suits a problem.

`direct` serves every problem, by implicit matrix products. `winograd` saves multiplications on 3×3 filters, `depthwise`
saves copies where each channel has its own filter, and a 1×1 filter over contiguous planes is a plain matrix product.
`interleaved` suits a strided input gradient of few channels. Where sizes decide, the loser's kernels are listed too,
idle.
"""

from __future__ import annotations

import math

from fluvial.ir.steps import Operand, Step, choose, temporary
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.convolution import depthwise, direct, interleaved, winograd
from fluvial.kernels.convolution.staging import plan_copy
from fluvial.kernels.gemm import plan_matmul

__all__ = ["plan_convolution", "plan_convolution_input_grad", "plan_convolution_weight_grad"]


def plan_convolution(
    target: Target, out: Operand, x: Operand, weight: Operand, bias: Operand | None, window: Window, groups: int
) -> list[Step]:
    steps = direct.plan_output(target, out, x, weight, bias, window, groups)
    if depthwise.applies(weight, groups):
        fits, operands = depthwise.fitted(weight, out, x)
        return choose(fits, depthwise.plan_filter(target, *operands, bias, window, is_transposed=False), steps)
    if winograd.applies(window, groups):
        return choose(winograd.pays(weight, out), winograd.plan_output(target, out, x, weight, bias, window), steps)
    if _is_per_pixel(window, groups):
        strides = [stride * step for stride, step in zip(x.strides, (1, 1, *window.stride))]
        picked, copy = x.view((*x.shape[:2], *out.shape[2:]), strides), []
        if max(window.stride) > 1:
            picked, source = temporary(x.dtype, picked.shape), picked
            copy = [plan_copy(target, picked, source)]
        product = _plan_product(target, out, picked, weight, bias)
        return choose(_suits_product(target, out, picked), copy + product, steps)
    return steps


def plan_convolution_input_grad(
    target: Target, out: Operand, grad: Operand, weight: Operand, window: Window, groups: int
) -> list[Step]:
    if interleaved.pays(target, out, grad, window, groups):
        steps = interleaved.plan_input_grad(target, out, grad, weight, window)
    else:
        steps = direct.plan_input_grad(target, out, grad, weight, window, groups)
    if depthwise.applies(weight, groups):
        fits, operands = depthwise.fitted(weight, out, grad)
        return choose(fits, depthwise.plan_filter(target, *operands, None, window, is_transposed=True), steps)
    if winograd.applies(window, groups):
        return choose(winograd.pays(weight, out), winograd.plan_input_grad(target, out, grad, weight, window), steps)
    if _is_per_pixel(window, groups) and max(window.stride) == 1:
        product = _plan_product(target, out, grad, weight.permute((1, 0)), None)
        return choose(_suits_product(target, out, grad), product, steps)
    return steps


def plan_convolution_weight_grad(
    target: Target, out: Operand, grad: Operand, x: Operand, window: Window, groups: int
) -> list[Step]:
    steps = direct.plan_weight_grad(target, out, grad, x, window, groups)
    if depthwise.applies(out, groups):
        fits, operands = depthwise.fitted(out, grad, x)
        return choose(fits, depthwise.plan_weight_grad(target, *operands, window), steps)
    if winograd.applies(window, groups):
        return choose(winograd.pays(out, grad), winograd.plan_weight_grad(target, out, grad, x, window), steps)
    return steps


def _is_per_pixel(window: Window, groups: int) -> bool:
    return groups == 1 and max(window.size) == 1 and not any(window.padding)


def _suits_product(target: Target, *images: Operand) -> bool:
    """Whether each plane is contiguous, and long enough for vectors to run along it."""
    return all(
        math.prod(image.shape[2:]) >= 2 * target.lanes(image.dtype)
        and all(
            image.shape[dim] == 1 or image.strides[dim] == math.prod(image.shape[dim + 1 :])
            for dim in range(2, len(image.shape))
        )
        for image in images
    )


def _plan_product(target: Target, out: Operand, x: Operand, weight: Operand, bias: Operand | None) -> list[Step]:
    out, x = (image.view((*image.shape[:2], math.prod(image.shape[2:])), (*image.strides[:2], 1)) for image in (out, x))
    filters = weight.view((out.shape[0], *weight.shape[:2]), (0, *weight.strides[:2]))
    return plan_matmul(target, out, filters, x, None if bias is None else bias.view(out.shape, (0, bias.strides[0], 0)))
