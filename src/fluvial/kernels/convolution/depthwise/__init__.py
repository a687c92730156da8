"""Convolution with one filter for each channel, and its two gradients. Vectors run along the channels.

There are too few products for each pixel to pay for a padded copy of the batch. So a task copies one band of a few
channels into scratch, from any layout, or with channels last may read its pixels where they lie.
"""

from __future__ import annotations

from fluvial.ir.steps import Operand, Step, choose
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.convolution.depthwise import filtering, in_place
from fluvial.kernels.convolution.depthwise.units import applies, fitted
from fluvial.kernels.convolution.depthwise.weight_grad import plan_weight_grad

__all__ = ["applies", "fitted", "plan_filter", "plan_weight_grad"]


def plan_filter(
    target: Target, weight: Operand, out: Operand, x: Operand, bias: Operand | None, window: Window, is_transposed: bool
) -> list[Step]:
    """The convolution of `x`, or if `is_transposed`, the input's gradient when `x` is the output's."""
    problem = target, weight, out, x, bias, window, is_transposed
    if not in_place.applies(window):
        return filtering.plan_filter(*problem)
    return choose(in_place.suits(out, x), in_place.plan_filter(*problem), filtering.plan_filter(*problem))
