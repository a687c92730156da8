"""Modules that choose a scale and a zero point from the values that they see. No gradient flows through them."""

from __future__ import annotations

import math

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.tensor import Tensor
from fluvial.extras.quantization.grid import Grid, OnGrid
from fluvial.ops.arguments import widened


def _as_rows(x: Tensor, count: int) -> Tensor:
    return widened(x).reshape(count, -1) if x.numel() else widened(x).new_zeros(count, 1)


@fused
def _observe(x: Tensor, count: int, *grid: object) -> tuple[Tensor, Tensor]:
    return Grid._make(grid).fitted(*Grid._make(grid).extremes(_as_rows(x, count)))


class MinMaxObserver(OnGrid):
    """The scale and zero point that cover a tensor, or each index of its first dimension.

    For the formula "cambricon", the scale is given as a power of 2.

    >>> MinMaxObserver(quantization_scheme="affine")(flow.tensor([-1.2, 0.31, 2.0]))
    (tensor([0.0125]), tensor([96.]))
    """

    _repr_attributes = (*OnGrid._repr_attributes, "per_layer_quantization")

    def __init__(
        self,
        quantization_formula: str = "google",
        quantization_bit: int = 8,
        quantization_scheme: str = "symmetric",
        per_layer_quantization: bool = True,
    ) -> None:
        super().__init__(quantization_formula, quantization_bit, quantization_scheme)
        self.per_layer_quantization = per_layer_quantization

    def forward(self, input: Tensor) -> tuple[Tensor, Tensor]:
        self._check_floats(input)
        return _observe(input.detach(), 1 if self.per_layer_quantization else math.prod(input.shape[:1]), *self._grid)


class MovingAverageMinMaxObserver(OnGrid):
    """The scale and zero point that cover moving averages of a tensor's extremes.

    They move in training, while `current_train_step` is at most `stop_update_after_iters`. Values that are not finite
    leave them alone.

    >>> observer = MovingAverageMinMaxObserver()
    >>> [observer(flow.tensor([peak]), flow.tensor([0]))[0] * 127 for peak in (2.0, -4.0)]
    [tensor([2.]), tensor([2.1000])]
    """

    _repr_attributes = ("stop_update_after_iters", *OnGrid._repr_attributes, "momentum")
    moving_max: Tensor
    moving_min: Tensor

    def __init__(
        self,
        stop_update_after_iters: int = 1,
        quantization_formula: str = "google",
        quantization_bit: int = 8,
        quantization_scheme: str = "symmetric",
        momentum: float = 0.95,
    ) -> None:
        super().__init__(quantization_formula, quantization_bit, quantization_scheme)
        if not 0 <= momentum <= 1:
            raise ValueError(f"{self._get_name()}: momentum must be between 0 and 1, but got {momentum}.")
        self.stop_update_after_iters, self.momentum = stop_update_after_iters, momentum
        self.register_buffer("moving_max", ops.zeros(1))
        self.register_buffer("moving_min", ops.zeros(1))

    def reset_running_stats(self) -> None:
        """Set the moving minimum and maximum to 0."""
        self.moving_max.zero_()
        self.moving_min.zero_()

    def forward(self, input: Tensor, current_train_step: Tensor) -> tuple[Tensor, Tensor]:
        self._check_floats(input)
        if not isinstance(current_train_step, Tensor) or current_train_step.numel() != 1:
            raise RuntimeError(f"{self._get_name()}: the step must be a tensor of one number: {current_train_step!r}.")
        if self.training and input.numel():
            is_open = current_train_step.reshape(1) <= self.stop_update_after_iters
            _track(input.detach(), is_open, self.moving_min, self.moving_max, self.momentum, *self._grid)
        return self._grid.fitted(widened(self.moving_min), widened(self.moving_max))


@fused
def _track(x: Tensor, is_open: Tensor, low: Tensor, high: Tensor, momentum: float, *grid: object) -> None:
    for mean, new in zip((low, high), Grid._make(grid).extremes(_as_rows(x, 1))):
        moved = ops.where(mean == 0, new, momentum * mean + (1 - momentum) * new)
        mean.copy_(ops.where(is_open & new.isfinite(), moved, mean))
