"""Convolution and its two gradients, each stated as a contraction over a zero-padded image.

|               | rows            | depth           | columns      |
|---------------|-----------------|-----------------|--------------|
| output        | images, pixels  | channels, taps  | out channels |
| input's grad  | images, pixels  | out channels, taps | channels  |
| weight's grad | channels, taps  | images, pixels  | out channels |

Vectors run along the columns. Where those are too few, as in a depthwise convolution, the groups take their place.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fluvial.ir import language as kl
from fluvial.ir.nest import copy_nest
from fluvial.ir.steps import Operand, Step, contiguous_strides, temporary
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.contraction import Axis, Contraction, plan_contraction
from fluvial.kernels.loops import plan_loops
from fluvial.kernels.tile import spans

_ZEROS_PER_TASK = 1 << 15


def plan_convolution(
    target: Target, out: Operand, x: Operand, weight: Operand, bias: Operand | None, window: Window, groups: int
) -> list[Step]:
    out, x, weight = _grouped(out, 1, groups), _grouped(x, 1, groups), _grouped(weight, 0, groups)
    images, _, filters, *pixels = out.shape
    by_group = _prefers_groups(target, out)
    steps, x = _padded(target, x, _reads(window, pixels), by_group)
    bias_stride = 0 if bias is None else bias.strides[0]
    group = Axis(groups, out.strides[1], x.strides[1], weight.strides[0], filters * bias_stride)
    channel = Axis(filters, out=out.strides[2], b=weight.strides[1], bias=bias_stride)
    rows = [Axis(images, out.strides[0], x.strides[0])]
    depth = [Axis(x.shape[2], a=x.strides[2], b=weight.strides[2])]
    for dim, (size, stride, _, dilation) in enumerate(zip(*window), 3):
        rows.append(Axis(out.shape[dim], out.strides[dim], x.strides[dim] * stride))
        depth.append(Axis(size, a=x.strides[dim] * dilation, b=weight.strides[dim]))
    batch, columns = (channel, group) if by_group else (group, channel)
    return steps + plan_contraction(target, Contraction(out, x, weight, bias, [batch, Axis(1)], rows, depth, columns))


def plan_convolution_weight_grad(
    target: Target, out: Operand, grad: Operand, x: Operand, window: Window, groups: int
) -> list[Step]:
    out, grad, x = _grouped(out, 0, groups), _grouped(grad, 1, groups), _grouped(x, 1, groups)
    images, _, filters, *pixels = grad.shape
    by_group = _prefers_groups(target, grad)
    steps, x = _padded(target, x, _reads(window, pixels), by_group)
    group = Axis(groups, out.strides[0], x.strides[1], grad.strides[1])
    channel = Axis(filters, out=out.strides[1], b=grad.strides[2])
    rows = [Axis(x.shape[2], out.strides[2], x.strides[2])]
    depth = [Axis(images, a=x.strides[0], b=grad.strides[0])]
    for dim, (size, stride, _, dilation) in enumerate(zip(*window), 3):
        rows.append(Axis(size, out.strides[dim], x.strides[dim] * dilation))
        depth.append(Axis(grad.shape[dim], a=x.strides[dim] * stride, b=grad.strides[dim]))
    batch, columns = (channel, group) if by_group else (group, channel)
    problem = Contraction(out, x, grad, None, [batch, Axis(1)], rows, depth, columns)
    return steps + plan_contraction(target, problem, is_flat=True)


def plan_convolution_input_grad(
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
    by_width = not by_group and 2 * channels <= target.lanes(out.dtype) <= pixels[-1] // window.stride[-1]
    steps, grad = _padded(target, grad, reads, by_group, is_forced=by_width)
    is_covered = [sum(len(phase.pixels) for phase in dim) for dim in phases] == pixels
    steps.append(_cleared(target, out, 0 if is_covered else out.numel))

    group = Axis(groups, out.strides[1], grad.strides[1], weight.strides[0])
    channel = Axis(channels, out=out.strides[2], b=weight.strides[2])
    for combination in itertools.product(*phases):
        rows = [Axis(images, out.strides[0], grad.strides[0])]
        depth = [Axis(grad.shape[2], a=grad.strides[2], b=weight.strides[1])]
        for dim, phase in enumerate(combination, 3):
            rows.append(Axis(len(phase.pixels), out.strides[dim] * phase.pixels.step, grad.strides[dim]))
            depth.append(
                Axis(len(phase.taps), a=-grad.strides[dim] * phase.lag, b=weight.strides[dim] * phase.taps.step)
            )
        first_out = _from(out, [phase.pixels.start for phase in combination])
        first_grad = _from(grad, [phase.origin - read.start for phase, read in zip(combination, reads)])
        first_weight = _from(weight, [phase.taps.start for phase in combination])
        *batch, columns = (
            (channel, group, rows.pop())
            if by_width
            else (channel, Axis(1), group)
            if by_group
            else (group, Axis(1), channel)
        )
        problem = Contraction(first_out, first_grad, first_weight, None, batch, rows, depth, columns)
        steps += plan_contraction(target, problem)
    return steps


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


def _from(operand: Operand, place: Sequence[int], sizes: Sequence[int] = ()) -> Operand:
    """The part of a grouped operand that starts at a spatial `place`."""
    skip = sum(index * stride for index, stride in zip(place, operand.strides[3:]))
    return operand.view((*operand.shape[:3], *sizes) if sizes else operand.shape, operand.strides, skip)


def _prefers_groups(target: Target, image: Operand) -> bool:
    _, groups, channels, *_ = image.shape
    return channels < min(groups, target.lanes(image.dtype) + 1)


def _padded(
    target: Target, image: Operand, reads: Sequence[range], groups_last: bool, is_forced: bool = False
) -> tuple[list[Step], Operand]:
    """A grouped image over the spatial ranges `reads`, with zeros where they leave it. A copy has a vector to spare."""
    inside = [range(max(read.start, 0), min(read.stop, size)) for read, size in zip(reads, image.shape[3:])]
    sizes = [len(part) for part in inside]
    source = _from(image, [part.start for part in inside], sizes)
    shape = (*image.shape[:3], *map(len, reads))
    if source.shape == shape and not groups_last and not is_forced:
        return [], source

    order = [0, *range(2, len(shape)), 1] if groups_last else list(range(len(shape)))
    strides = contiguous_strides([shape[dim] for dim in order])
    memory = temporary(image.dtype, [math.prod(shape) + target.lanes(image.dtype)])
    padded = memory.view(shape, [strides[order.index(dim)] for dim in range(len(shape))])
    interior = _from(padded, [part.start - read.start for part, read in zip(inside, reads)], sizes)
    return [_cleared(target, memory, memory.numel), *plan_loops(target, copy_nest(interior, source))], padded


def _cleared(target: Target, dense: Operand, count: int) -> Step:
    return _clear.launch(dense, count, tasks=-(-count // _ZEROS_PER_TASK), lanes=target.lanes(dense.dtype))


@kl.kernel
def _clear(out: kl.Pointer, count: kl.Value, *, lanes: int) -> None:
    first = kl.task() * _ZEROS_PER_TASK
    for start, length in spans(kl.minimum(count - first, _ZEROS_PER_TASK), lanes):
        (out + (first + start)).store(kl.constant(0, out.dtype, length))
