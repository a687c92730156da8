"""OneFlow's own layers."""

from __future__ import annotations

from typing import Any

from fluvial import nn
from fluvial.autograd.static import fused
from fluvial.core.tensor import Tensor
from fluvial.extras.ops import combined_margin_loss, quick_gelu, square_relu
from fluvial.nn import functional as F
from fluvial.nn.modules.batchnorm import _BatchNorm

__all__ = [
    "CombinedMarginLoss", "FusedBatchNorm1d", "FusedBatchNorm2d", "FusedBatchNorm3d", "QuickGELU", "RMSLayerNorm",
    "SquareReLU",
]  # fmt: skip


class CombinedMarginLoss(nn.Module):
    """`combined_margin_loss`, which gives logits.

    >>> CombinedMarginLoss(m3=0.25)(flow.tensor([[0.5, 0.5]]), flow.tensor([1]))
    tensor([[0.5000, 0.2500]])
    """

    _repr_attributes = "m1", "m2", "m3"

    def __init__(self, m1: float = 1.0, m2: float = 0.0, m3: float = 0.0) -> None:
        super().__init__()
        self.m1, self.m2, self.m3 = m1, m2, m3

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        return combined_margin_loss(x, label, self.m1, self.m2, self.m3)


class QuickGELU(nn.Module):
    """`quick_gelu`.

    >>> QuickGELU()(flow.tensor([1.0]))
    tensor([0.8458])
    """

    def forward(self, x: Tensor) -> Tensor:
        return quick_gelu(x)


class SquareReLU(nn.Module):
    """`square_relu`.

    >>> SquareReLU()(flow.tensor([-1.0, 3.0]))
    tensor([0., 9.])
    """

    def forward(self, x: Tensor) -> Tensor:
        return square_relu(x)


class RMSLayerNorm(nn.RMSNorm):
    """T5's norm: `nn.RMSNorm` of the last dimension, with another default `eps`.

    >>> RMSLayerNorm(2)(flow.tensor([1.0, 7.0])).detach()
    tensor([0.2000, 1.4000])
    """

    def __init__(self, hidden_size: int, eps: float = 1e-6) -> None:
        super().__init__(hidden_size, eps)


@fused
def _batch_norm_add_relu(x: Tensor, addend: Tensor | None, *arguments: Any) -> Tensor:
    normalized = F.batch_norm(x, *arguments)
    return (normalized if addend is None else normalized + addend).relu()


class _FusedBatchNorm(_BatchNorm):
    _only_normalizes = False

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        if momentum is None:
            raise ValueError(f"{type(self).__name__}: it counts no batches, so `momentum` must be a number.")
        super().__init__(num_features, eps, momentum, affine, track_running_stats)
        self.num_batches_tracked = None

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        self._check_input_dim(x)
        if not isinstance(addend, Tensor | None):
            raise TypeError(f"{self._get_name()}: `addend` must be a tensor, but got {type(addend).__name__}.")
        if addend is not None and addend.shape != x.shape:
            raise RuntimeError(f"{self._get_name()}: `x` is {list(x.shape)}, but `addend` is {list(addend.shape)}.")
        state = self.running_mean, self.running_var, self.weight, self.bias
        uses_batch = self.training or self.running_mean is None
        return _batch_norm_add_relu(x, addend, *state, uses_batch, self.momentum, self.eps)


class FusedBatchNorm1d(_FusedBatchNorm):
    """`relu(BatchNorm1d(x) + addend)`, as at the end of a residual block.

    >>> FusedBatchNorm1d(1)(flow.tensor([[1.0], [3.0]]), flow.full((2, 1), 0.5)).detach().T
    tensor([[0.0000, 1.5000]])
    """

    _input_dims = 2, 3


class FusedBatchNorm2d(_FusedBatchNorm):
    """`FusedBatchNorm1d`, for [batch, channels, height, width].

    >>> FusedBatchNorm2d(1)(flow.ones(2, 1, 1, 1)).flatten().tolist()
    [0.0, 0.0]
    """

    _input_dims = (4,)


class FusedBatchNorm3d(_FusedBatchNorm):
    """`FusedBatchNorm1d`, for [batch, channels, depth, height, width].

    >>> FusedBatchNorm3d(1)(flow.ones(2, 1, 1, 1, 1)).flatten().tolist()
    [0.0, 0.0]
    """

    _input_dims = (5,)
