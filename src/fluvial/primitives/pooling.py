"""Pooling over sliding windows of [batch, channels, *spatial]. `spatial` is always the result's size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.backends.cpu import CpuBackend
from fluvial.core.meta import Meta, meta_of
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, Step
from fluvial.ir.window import Window
from fluvial.primitives.convolution import Sizes, image_like
from fluvial.primitives.indexing import scattered
from fluvial.primitives.joining import labels_except


class _Pooling(Primitive):
    def infer(self, x: Meta, *, window: Window, spatial: Sizes) -> Any:
        return image_like((*x.shape[:2], *spatial), x)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, *range(2 - call.result.ndim, 0))

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        (x,) = operands
        pooled = self(x.flatten(0, 1), attributes=call.attributes)
        if isinstance(pooled, tuple):
            return tuple(result.unflatten(0, x.shape[:2]) for result in pooled)
        return pooled.unflatten(0, x.shape[:2])


class MaxPool(_Pooling):
    result_names = ("out", "indices")

    def infer(self, x: Meta, *, window: Window, spatial: Sizes) -> Any:
        out = super().infer(x, window=window, spatial=spatial)
        return out, meta_of(out.shape, dtypes.int64, out.device, out.strides)

    def lower(self, backend: CpuBackend, *arrays: Operand, window: Window, spatial: Sizes) -> list[Step]:
        return backend.max_pool(*arrays, window)

    def vjp_x(self, grad: Sequence[Tensor], indices: Tensor, call: Call) -> Tensor:
        (x,) = call.operands
        flat = (*x.shape[:2], x.size[2:].numel())
        return scattered(grad[0].flatten(2), indices.flatten(2), -1, flat).view(x.shape)


class WindowSum(_Pooling):
    linear_in = (("x",),)

    def lower(self, backend: CpuBackend, *arrays: Operand, window: Window, spatial: Sizes) -> list[Step]:
        return backend.window_sum(*arrays, window)

    def vjp_x(self, grad: Tensor, window: Window, call: Call) -> Tensor:
        return window_spread(grad, attributes=(window, call.operands[0].shape[2:]))


class WindowSpread(_Pooling):
    """The transpose of `WindowSum`: each element is added to all of its window."""

    linear_in = (("x",),)

    def lower(self, backend: CpuBackend, *arrays: Operand, window: Window, spatial: Sizes) -> list[Step]:
        return backend.window_spread(*arrays, window)

    def vjp_x(self, grad: Tensor, window: Window, call: Call) -> Tensor:
        return window_sum(grad, attributes=(window, call.operands[0].shape[2:]))


max_pool, window_sum, window_spread = MaxPool(), WindowSum(), WindowSpread()
