"""A strided convolution's input gradient with all phases of the stride in one contraction.

Where the stride divides the filter, every phase reads the same outputs. The phases can then join the channels as
columns, which fills the vectors when channels are few, as in a generator's last layer. A copy interleaves them after.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial.ir.steps import Operand, Step, contiguous_strides, temporary
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.convolution.contraction import Axis, Contraction, plan_contraction
from fluvial.kernels.convolution.staging import crop, padded, plan_copy


def pays(target: Target, out: Operand, grad: Operand, window: Window, groups: int) -> bool:
    """It needs no kernel that `direct` does not, so sizes may decide."""
    strides = _strides(grad, window)
    return (
        groups == 1
        and min(out.numel, grad.numel) > 0
        and max(window.dilation) == 1
        and max(strides) > 1
        and not any(size % stride for size, stride in zip(window.size, strides))
        and (out.shape[1] < target.lanes(out.dtype) or math.prod(grad.shape[2:]) == 1)
    )


def plan_input_grad(target: Target, out: Operand, grad: Operand, weight: Operand, window: Window) -> list[Step]:
    """Padded pixel `cell * stride + phase` is read by tap `lag * stride + phase` of output `cell - lag`."""
    (images, channels, *pixels), strides = out.shape, _strides(grad, window)
    lags = [size // stride for size, stride in zip(window.size, strides)]
    cells = [range(pad // step, (pad + n - 1) // step + 1) for n, step, pad in zip(pixels, strides, window.padding)]
    counts, columns = [len(along) for along in cells], channels * math.prod(strides)

    steps, grad = padded(target, grad, [range(c.start - lag + 1, c.stop) for c, lag in zip(cells, lags)], None)
    filters = _by_phase(weight, lags, strides)
    if max(lags) > 1 or weight.strides != contiguous_strides(weight.shape):
        filters, source = temporary(weight.dtype, filters.shape), filters
        steps.append(plan_copy(target, filters, source))

    sums = temporary(out.dtype, (images, *counts, channels, *strides))
    rows = [Axis(images, sums.strides[0], grad.strides[0])]
    depth = [Axis(grad.shape[1], a=grad.strides[1], b=filters.strides[0])]
    for dim, (count, lag) in enumerate(zip(counts, lags), 1):
        rows.append(Axis(count, sums.strides[dim], grad.strides[dim + 1]))
        depth.append(Axis(lag, a=-grad.strides[dim + 1], b=filters.strides[dim]))
    first_grad = crop(grad, [lag - 1 for lag in lags], counts)
    problem = Contraction(sums, first_grad, filters, None, Axis(1), rows, depth, Axis(columns, out=1, b=1))
    steps += plan_contraction(target, problem)

    starts = [pad % stride for pad, stride in zip(window.padding, strides)]
    covered = (images, channels, *(count * stride for count, stride in zip(counts, strides)))
    whole = out if covered == out.shape else temporary(out.dtype, covered)
    steps.append(plan_copy(target, _by_phase(whole, counts, strides), sums))
    return steps if whole is out else [*steps, plan_copy(target, out, crop(whole, starts, pixels))]


def _strides(grad: Operand, window: Window) -> list[int]:
    """A filter that is applied only once along a dimension may as well stride by its own size."""
    return [size if count == 1 else stride for count, size, stride in zip(grad.shape[2:], window.size, window.stride)]


def _by_phase(image: Operand, counts: Sequence[int], strides: Sequence[int]) -> Operand:
    """[first, channels, *pixels] as [first, *cells, channels, *phases]."""
    (first, channels, *_), (outer, inner, *steps) = image.shape, image.strides
    cell_steps = (step * stride for step, stride in zip(steps, strides))
    return image.view((first, *counts, channels, *strides), (outer, *cell_steps, inner, *steps))
