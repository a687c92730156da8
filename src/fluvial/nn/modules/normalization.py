"""Layer and batch normalization, as layers."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn import init
from fluvial.nn.modules.conv import as_tuple
from fluvial.nn.modules.linear import Where, add_parameters
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter
from fluvial.ops import ones, zeros

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "LayerNorm"]


class _Normalization(Module):
    weight: Parameter | None
    bias: Parameter | None

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Normalization):
    """Gives the last dimensions, which are `normalized_shape`, mean 0 and variance 1. Then it scales and shifts.

    >>> LayerNorm(2, elementwise_affine=False)(flow.tensor([1.0, 3.0]))
    tensor([-1.0000,  1.0000])
    """

    _repr_attributes = "eps", "elementwise_affine"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = (
            as_tuple(normalized_shape, 1),
            eps,
            elementwise_affine,
        )
        shape = self.normalized_shape if elementwise_affine else None
        add_parameters(self, device, dtype, weight=shape, bias=shape if bias else None)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}, bias={self.bias is not None}"


class _BatchNorm(_Normalization):
    _repr_attributes = "eps", "momentum", "affine"
    _input_dims: tuple[int, ...]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Where = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        shape = (num_features,) if affine else None
        add_parameters(self, device, dtype, weight=shape, bias=shape if bias else None)
        for name, start in {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype=dtypes.int64),
        }.items():
            self.register_buffer(name, start if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        for statistic, start in (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0):
            if self.track_running_stats and statistic is not None:
                statistic.fill_(start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._input_dims:
            expected = " or ".join(f"{ndim}D" for ndim in self._input_dims)
            raise ValueError(f"{self._get_name()}: expected {expected} input, but got {list(input.shape)}.")
        tracks = self.track_running_stats or not self.training
        mean, variance = (self.running_mean, self.running_var) if tracks else (None, None)
        count = self.num_batches_tracked if tracks and self.training else None
        momentum: float | Tensor = self.momentum or 0.0
        if self.momentum is None and count is not None:  # a plain average over all batches
            momentum = 1 / (count + 1).double()
        uses_batch = self.training or (mean is None and variance is None)
        result = F.batch_norm(input, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps)
        if count is not None:
            count.add_(1)
        return result

    def extra_repr(self) -> str:
        rest = f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        return f"{self.num_features}, {super().extra_repr()}, {rest}"


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of [batch, channels] or [batch, channels, length].

    Training uses the batch's statistics, and keeps running ones for evaluation:

    >>> norm = BatchNorm1d(1)
    >>> _ = norm(flow.tensor([[9.0], [11.0]]))
    >>> norm.running_mean
    tensor([1.])
    """

    _input_dims = 2, 3


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d`, for [batch, channels, height, width].

    >>> BatchNorm2d(1)(flow.ones(2, 1, 1, 1)).flatten().tolist()
    [0.0, 0.0]
    """

    _input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d`, for [batch, channels, depth, height, width].

    >>> BatchNorm3d(1)(flow.ones(2, 1, 1, 1, 1)).flatten().tolist()
    [0.0, 0.0]
    """

    _input_dims = (5,)
