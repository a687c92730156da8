"""Convolution and its gradients. Without cuDNN, each is one product of matrices, with a column for each window."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fluvial.backends.cuda import cudnn
from fluvial.backends.cuda.cublas import transposed
from fluvial.ir import grid
from fluvial.ir.steps import Operand, Step
from fluvial.ir.window import Window
from fluvial.kernels.gpu import windows
from fluvial.kernels.gpu.complex_numbers import parts_of


class _Staged(NamedTuple):
    """A temporary, both in the op's own shape and as a matrix for each group."""

    array: Operand
    matrices: Operand


def _grouped(dense: Operand, groups: int, rows: int, columns: int) -> Operand:
    return dense.view((groups, rows // groups, columns), (rows // groups * columns, columns, 1))


def _filters(like: Operand, groups: int) -> _Staged:
    dense = grid.temporary(like.dtype, like.shape)
    return _Staged(dense, _grouped(dense, groups, like.shape[0], math.prod(like.shape[1:])))


def _columns(result: Operand, channels: int, taps: int, groups: int) -> _Staged:
    """[channel, tap, batch, *places], for the places of `result`. The array is that of the first tap."""
    dense = grid.temporary(result.dtype, (channels, taps, result.shape[0], *result.shape[2:]))
    order = 2, 0, *range(3, len(dense.shape))
    return _Staged(dense.permute(order), _grouped(dense, groups, channels * taps, math.prod(dense.shape[2:])))


def _filled(columns: _Staged, x: Operand, window: Window) -> list[Step]:
    pairs = zip(parts_of(columns.array), parts_of(x))
    return [step for out, x in pairs for step in windows.plan_columns(out, x, window, _tap_stride(out))]


def _tap_stride(columns: Operand) -> int:
    return columns.shape[0] * columns.strides[0]


def forward(
    backend: Any, out: Operand, x: Operand, weight: Operand, bias: Operand | None, window: Window, groups: int
) -> list[Step]:
    if bias is not None:
        bias = bias.view(out.shape, (0, bias.strides[0], *[0] * len(window.size)))
    if (steps := cudnn.convolution(backend, "conv_fprop", out, window, image=x, weight=weight)) is not None:
        return steps if bias is None else steps + backend.add(out, out, bias)
    filters, result = _filters(weight, groups), _columns(out, out.shape[1], 1, groups)
    columns = _columns(out, x.shape[1], math.prod(window.size), groups)
    steps = backend.copy(filters.array, weight) + _filled(columns, x, window)
    steps += backend.matmul(result.matrices, filters.matrices, columns.matrices, None)
    return steps + (backend.copy(out, result.array) if bias is None else backend.add(out, result.array, bias))


def input_grad(backend: Any, out: Operand, grad: Operand, weight: Operand, window: Window, groups: int) -> list[Step]:
    if (steps := cudnn.convolution(backend, "conv_dgrad", out, window, loss=grad, filter=weight)) is not None:
        return steps
    filters, grads = _filters(weight, groups), _columns(grad, grad.shape[1], 1, groups)
    columns = _columns(grad, out.shape[1], math.prod(window.size), groups)
    steps = backend.copy(filters.array, weight) + backend.copy(grads.array, grad)
    steps += backend.matmul(columns.matrices, transposed(filters.matrices), grads.matrices, None)
    for part, source in zip(parts_of(out), parts_of(columns.array)):
        steps += windows.plan_window_spread(part, source, window, _tap_stride(source))
    return steps


def weight_grad(backend: Any, out: Operand, grad: Operand, x: Operand, window: Window, groups: int) -> list[Step]:
    if (steps := cudnn.convolution(backend, "conv_wgrad", out, window, image=x, loss=grad)) is not None:
        return steps
    filters, grads = _filters(out, groups), _columns(grad, grad.shape[1], 1, groups)
    columns = _columns(grad, x.shape[1], math.prod(window.size), groups)
    steps = backend.copy(grads.array, grad) + _filled(columns, x, window)
    steps += backend.matmul(filters.matrices, grads.matrices, transposed(columns.matrices), None)
    return steps + backend.copy(out, filters.array)
