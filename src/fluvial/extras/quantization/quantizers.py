"""Modules that round to a grid, given an observer's scale and zero point."""

from __future__ import annotations

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.tensor import Tensor
from fluvial.extras.quantization.grid import Grid, OnGrid
from fluvial.ops.arguments import widened
from fluvial.ops.limits import finfo


def _levels(x: Tensor, scale: Tensor, zero_point: Tensor, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    """The integers, the distance between neighbours, and the integer that stands for 0."""
    step, zero = (widened(t.detach()).reshape([-1, *[1] * (x.ndim - 1)][: x.ndim]) for t in (scale, zero_point))
    step = step.exp2() if grid.formula == "cambricon" else step
    zero = zero.round().clamp(*grid.bounds())
    levels = (ops.where(step == 0, 0, widened(x.detach()) / step) + zero).round().clamp(*grid.bounds())
    return levels, step, zero


@fused
def _quantize(x: Tensor, scale: Tensor, zero_point: Tensor, *grid: object) -> Tensor:
    return _levels(x, scale, zero_point, Grid._make(grid))[0].to(x.dtype)


@fused
def _fake_quantize(x: Tensor, scale: Tensor, zero_point: Tensor, *grid: object) -> Tensor:
    levels, step, zero = _levels(x, scale, zero_point, Grid._make(grid))
    # The second term is 0, with a gradient of 1.
    return ((levels - zero) * step).to(x.dtype) + ops.where(x.isfinite(), x - x.detach(), 0)


class _Quantizer(OnGrid):
    def _check(self, input: Tensor, scale: Tensor, zero_point: Tensor) -> None:
        self._check_floats(input, scale, zero_point)
        if not {scale.numel(), zero_point.numel()} <= {1, *input.shape[:1]}:
            raise RuntimeError(
                f"{self._get_name()}: expected one scale and zero point, or one for each row of {list(input.shape)},"
                f" but got {list(scale.shape)} and {list(zero_point.shape)}."
            )


class Quantization(_Quantizer):
    """The integers `clamp(round(input / scale + zero_point))`, as floats without a gradient.

    >>> Quantization()(flow.tensor([0.75, 100.0]), flow.tensor([0.5]), flow.tensor([0.0]))
    tensor([  2., 127.])
    """

    def forward(self, input: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        self._check(input, scale, zero_point)
        if self._grid.bounds()[1] > 2 / finfo(input.dtype).eps:
            raise RuntimeError(
                f"Quantization: {input.dtype} cannot hold integers of {self.quantization_bit} bits. Use `float()`."
            )
        return _quantize(input, scale, zero_point, *self._grid)


class FakeQuantization(_Quantizer):
    """The floats that `Quantization`'s integers stand for. The gradient passes straight through, even where clamped.

    >>> FakeQuantization()(flow.tensor([0.75, 100.0]), flow.tensor([0.5]), flow.tensor([0.0]))
    tensor([ 1.0000, 63.5000])
    """

    def forward(self, input: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        self._check(input, scale, zero_point)
        return _fake_quantize(input, scale, zero_point, *self._grid)
