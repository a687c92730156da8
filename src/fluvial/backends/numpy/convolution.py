"""Convolution and its two gradients in NumPy: a product of matrices for each tap of the window.

In the subscripts, `n` is the batch, `g` the group, and `c` and `o` a group's input and output channels.
"""

from __future__ import annotations

import numpy as np

from fluvial.backends.numpy.pooling import taps
from fluvial.ir import dtypes
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.ir.window import Window


def convolution(
    out: Operand, x: Operand, weight: Operand, bias: Operand | None, window: Window, groups: int
) -> list[Step]:
    def run(out: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> None:
        total, images, filters = _zeros(out, 1, groups), _grouped(x, 1, groups), _grouped(weight, 0, groups)
        for tap, read, write in taps(window, x.shape[2:], out.shape[2:]):
            total[write] += np.einsum("ngc...,goc->ngo...", images[read], filters[tap], optimize=True)
        total = total.reshape(out.shape)
        out[...] = total if bias is None else total + bias.reshape(bias.shape + (1,) * len(window.size))

    return [HostCall(run, (out, x, weight) if bias is None else (out, x, weight, bias))]


def convolution_input_grad(out: Operand, grad: Operand, weight: Operand, window: Window, groups: int) -> list[Step]:
    def run(out: np.ndarray, grad: np.ndarray, weight: np.ndarray) -> None:
        total, grads, filters = _zeros(out, 1, groups), _grouped(grad, 1, groups), _grouped(weight, 0, groups)
        for tap, read, write in taps(window, out.shape[2:], grad.shape[2:]):
            total[read] += np.einsum("ngo...,goc->ngc...", grads[write], filters[tap], optimize=True)
        out[...] = total.reshape(out.shape)

    return [HostCall(run, (out, grad, weight))]


def convolution_weight_grad(out: Operand, grad: Operand, x: Operand, window: Window, groups: int) -> list[Step]:
    spatial = "".join(chr(ord("A") + dim) for dim in range(len(window.size)))

    def run(out: np.ndarray, grad: np.ndarray, x: np.ndarray) -> None:
        total, grads, images = _zeros(out, 0, groups), _grouped(grad, 1, groups), _grouped(x, 1, groups)
        for tap, read, write in taps(window, x.shape[2:], grad.shape[2:]):
            total[tap] = np.einsum(f"ngo{spatial},ngc{spatial}->goc", grads[write], images[read], optimize=True)
        out[...] = total.reshape(out.shape)

    return [HostCall(run, (out, grad, x))]


def _grouped(array: np.ndarray, dim: int, groups: int) -> np.ndarray:
    """A copy in the dtype that sums run in, with the channels at `dim` split into groups."""
    shape = *array.shape[:dim], groups, array.shape[dim] // groups, *array.shape[dim + 1 :]
    return array.astype(dtypes.widened(dtypes.of_numpy(array.dtype))._numpy).reshape(shape)


def _zeros(like: np.ndarray, dim: int, groups: int) -> np.ndarray:
    return _grouped(np.zeros_like(like), dim, groups)
