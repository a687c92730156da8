"""Convolution and its two gradients, each stated as a contraction over a zero-padded image.

|                   | rows           | depth              | columns      |
|-------------------|----------------|--------------------|--------------|
| output            | images, pixels | channels, taps     | out channels |
| input's gradient  | images, pixels | out channels, taps | channels     |
| weight's gradient | channels, taps | images, pixels     | out channels |

Vectors run along the columns. Where those are too few, as in a depthwise convolution, the groups take their place.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fluvial.ir.steps import Operand, Step, choose
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.convolution.contraction import Axis, Contraction, plan_contraction
from fluvial.kernels.convolution.staging import crop, padded, plan_clear, turned


def plan_output(
    target: Target, out: Operand, x: Operand, weight: Operand, bias: Operand | None, window: Window, groups: int
) -> list[Step]:
    out, x, weight = _grouped(out, 1, groups), _grouped(x, 1, groups), _grouped(weight, 0, groups)
    images, _, filters, *pixels = out.shape
    by_group = _prefers_groups(target, out)
    steps, x = padded(target, x, _reads(window, pixels), 1 if by_group else None)
    bias_stride = 0 if bias is None else bias.strides[0]
    group = Axis(groups, out.strides[1], x.strides[1], weight.strides[0], filters * bias_stride)
    channel = Axis(filters, out=out.strides[2], b=weight.strides[1], bias=bias_stride)
    rows = [Axis(images, out.strides[0], x.strides[0])]
    depth = [Axis(x.shape[2], a=x.strides[2], b=weight.strides[2])]
    for dim, (size, stride, _, dilation) in enumerate(zip(*window), 3):
        rows.append(Axis(out.shape[dim], out.strides[dim], x.strides[dim] * stride))
        depth.append(Axis(size, a=x.strides[dim] * dilation, b=weight.strides[dim]))
    return steps + _contract(target, Contraction(out, x, weight, bias, group, rows, depth, channel), by_group)


def plan_weight_grad(
    target: Target, out: Operand, grad: Operand, x: Operand, window: Window, groups: int
) -> list[Step]:
    out, grad, x = _grouped(out, 0, groups), _grouped(grad, 1, groups), _grouped(x, 1, groups)
    images, _, filters, *pixels = grad.shape
    by_group = _prefers_groups(target, grad)
    steps, x = padded(target, x, _reads(window, pixels), 1 if by_group else None)
    group = Axis(groups, out.strides[0], x.strides[1], grad.strides[1])
    channel = Axis(filters, out=out.strides[1], b=grad.strides[2])
    rows = [Axis(x.shape[2], out.strides[2], x.strides[2])]
    depth = [Axis(images, a=x.strides[0], b=grad.strides[0])]
    for dim, (size, stride, _, dilation) in enumerate(zip(*window), 3):
        rows.append(Axis(size, out.strides[dim], x.strides[dim] * dilation))
        depth.append(Axis(grad.shape[dim], a=x.strides[dim] * stride, b=grad.strides[dim]))
    problem = Contraction(out, x, grad, None, group, rows, depth, channel)
    return steps + _contract(target, problem, by_group, is_flat=True)


def plan_input_grad(
    target: Target, out: Operand, grad: Operand, weight: Operand, window: Window, groups: int
) -> list[Step]:
    """One contraction for each phase of the stride, over just the taps that reach it."""
    out, grad, weight = _grouped(out, 1, groups), _grouped(grad, 1, groups), _grouped(weight, 0, groups)
    images, _, channels, *pixels = out.shape
    phases = [list(_phases(*geometry)) for geometry in zip(pixels, *window)]
    reads = [
        range(min((p.reads.start for p in dim), default=0), max((p.reads.stop for p in dim), default=0))
        for dim in phases
    ]
    by_group = _prefers_groups(target, out)
    steps, grad = padded(target, grad, reads, 1 if by_group else None)
    if max(window.size) > 1 and not by_group:  # a phase's taps are too scattered to pack quickly
        turn, weight = turned(target, weight, 2)
        steps += turn
    is_covered = [sum(len(phase.pixels) for phase in dim) for dim in phases] == pixels
    steps.append(plan_clear(target, out, 0 if is_covered else out.numel))

    group = Axis(groups, out.strides[1], grad.strides[1], weight.strides[0])
    channel = Axis(channels, out=out.strides[2], b=weight.strides[2])
    for combination in itertools.product(*phases):
        rows = [Axis(images, out.strides[0], grad.strides[0])]
        depth = [Axis(grad.shape[2], a=grad.strides[2], b=weight.strides[1])]
        for dim, phase in enumerate(combination, 3):
            rows.append(Axis(len(phase.pixels), out.strides[dim] * phase.pixels.step, grad.strides[dim]))
            tap_stride = weight.strides[dim] * phase.taps.step
            depth.append(Axis(len(phase.taps), a=-grad.strides[dim] * phase.lag, b=tap_stride))
        first_out = crop(out, [phase.pixels.start for phase in combination], pixels)
        first_grad = crop(grad, [phase.origin - read.start for phase, read in zip(combination, reads)], grad.shape[3:])
        first_weight = crop(weight, [phase.taps.start for phase in combination], window.size)
        problem = Contraction(first_out, first_grad, first_weight, None, group, rows, depth, channel)
        steps += _contract(target, problem, by_group)
    return steps


def _contract(target: Target, problem: Contraction, by_group: bool, is_flat: bool = False) -> list[Step]:
    """`problem` has the groups as its batch."""
    if problem.batch.size == 1:
        return plan_contraction(target, problem, is_flat)
    swapped = problem._replace(batch=problem.columns, columns=problem.batch, is_broadcast=False)
    return choose(by_group, plan_contraction(target, swapped, is_flat), plan_contraction(target, problem, is_flat))


class _Phase(NamedTuple):
    """Inputs a stride apart, in one dimension. Output `origin + i - j * lag` reads `pixels[i]` with `taps[j]`."""

    pixels: range
    taps: range
    origin: int
    lag: int

    @property
    def reads(self) -> range:
        return range(self.origin - (len(self.taps) - 1) * self.lag, self.origin + len(self.pixels))


def _phases(inputs: int, size: int, stride: int, padding: int, dilation: int) -> Iterator[_Phase]:
    common = math.gcd(stride, dilation)
    for tap in range(min(stride // common, size)):
        whole, first = divmod(tap * dilation - padding, stride)
        if first < inputs:
            yield _Phase(range(first, inputs, stride), range(tap, size, stride // common), -whole, dilation // common)


def _reads(window: Window, outputs: Sequence[int]) -> list[range]:
    """The inputs that the window passes over, padding included."""
    return [
        range(-padding, (count - 1) * stride + (size - 1) * dilation + 1 - padding)
        for count, size, stride, padding, dilation in zip(outputs, *window)
    ]


def _grouped(operand: Operand, dim: int, groups: int) -> Operand:
    shape, strides = list(operand.shape), list(operand.strides)
    shape[dim] //= groups
    shape.insert(dim, groups)
    strides.insert(dim, shape[dim + 1] * strides[dim])
    return operand.view(shape, strides)


def _prefers_groups(target: Target, image: Operand) -> bool:
    _, groups, channels, *_ = image.shape
    return channels < min(groups, target.lanes(image.dtype) + 1)
