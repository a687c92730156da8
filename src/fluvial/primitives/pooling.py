"""Pooling and resizing of [batch, channels, *spatial]. `spatial` is always the result's size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core.device import Backend
from fluvial.core.meta import Meta, meta_of
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, Step
from fluvial.ir.window import Window
from fluvial.kernels.filters import Filter
from fluvial.primitives.convolution import Sizes, image_like
from fluvial.primitives.indexing import scattered
from fluvial.primitives.joining import labels_except, zeroing


class _Pooling(Primitive):
    def labels(self, call: Call) -> Labels:
        return labels_except(call, *range(2 - call.result.ndim, 0))

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        (x,) = operands
        pooled = self(x.flatten(0, 1), attributes=call.attributes)
        if isinstance(pooled, tuple):
            return tuple(result.unflatten(0, x.shape[:2]) for result in pooled)
        return pooled.unflatten(0, x.shape[:2])


class MaxPool(_Pooling):
    """With no `window`, it is adaptive: the windows are whatever covers the input."""

    result_names = ("out", "indices")

    def infer(self, x: Meta, *, window: Window | None, spatial: Sizes) -> tuple[Meta, Meta]:
        out = image_like((*x.shape[:2], *spatial), x)
        return out, meta_of(out.shape, dtypes.int64, out.device, out.strides)

    def lower(
        self, backend: Backend, out: Operand, indices: Operand, x: Operand, *, window: Window | None, spatial: Sizes
    ) -> list[Step]:
        return backend.max_pool(out, indices, x, window) if out.numel else []

    def vjp_x(self, grad: Sequence[Tensor], indices: Tensor, call: Call) -> Tensor:
        (x,) = call.operands
        flat = (*x.shape[:2], x.size[2:].numel())
        return scattered(grad[0].flatten(2), indices.flatten(2), -1, flat).view(x.shape)


class WindowSum(_Pooling):
    linear_in = (("x",),)

    def infer(self, x: Meta, *, window: Window, spatial: Sizes) -> Meta:
        return image_like((*x.shape[:2], *spatial), x)

    def lower(self, backend: Backend, out: Operand, x: Operand, *, window: Window, spatial: Sizes) -> list[Step]:
        return backend.window_sum(out, x, window)

    def vjp_x(self, grad: Tensor, window: Window, call: Call) -> Tensor:
        return window_spread(grad, attributes=(window, call.operands[0].shape[2:]))


class WindowSpread(WindowSum):
    """The transpose of `WindowSum`: each element is added to all of its window."""

    def lower(self, backend: Backend, out: Operand, x: Operand, *, window: Window, spatial: Sizes) -> list[Step]:
        return backend.window_spread(out, x, window)

    def vjp_x(self, grad: Tensor, window: Window, call: Call) -> Tensor:
        return window_sum(grad, attributes=(window, call.operands[0].shape[2:]))


class Resample(_Pooling):
    """Applies one sparse matrix along each spatial dimension."""

    linear_in = (("x",),)

    def infer(self, x: Meta, *, filters: tuple[Filter, ...]) -> Meta:
        return image_like((*x.shape[:2], *(filter.size for filter in filters)), x)

    def lower(self, backend: Backend, out: Operand, x: Operand, *, filters: tuple[Filter, ...]) -> list[Step]:
        return backend.resample(out, x, filters) if out.numel and x.numel else backend.loops(zeroing(out))

    def vjp_x(self, grad: Tensor, filters: tuple[Filter, ...]) -> Tensor:
        return resample(grad, attributes=(tuple(filter.transposed() for filter in filters),))


max_pool, window_sum, window_spread, resample = MaxPool(), WindowSum(), WindowSpread(), Resample()
