"""Layers of detectors' backbones."""

from __future__ import annotations

from typing import Any

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.core.namespaces import publish

__all__ = ["FrozenBatchNorm2d"]


class FrozenBatchNorm2d(nn.Module):
    """Batch normalization whose statistics, weight and bias are buffers that training leaves alone.

    It loads a `BatchNorm2d`'s state:

    >>> frozen = FrozenBatchNorm2d(3)
    >>> frozen.load_state_dict(flow.nn.BatchNorm2d(3).state_dict()), list(frozen.parameters())
    (<All keys matched successfully>, [])
    """

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.register_buffer("weight", flow.ones(num_features))
        self.register_buffer("bias", flow.zeros(num_features))
        self.register_buffer("running_mean", flow.zeros(num_features))
        self.register_buffer("running_var", flow.ones(num_features))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 3 or x.shape[-3] != len(self.weight):
            expected = f"[batch, {len(self.weight)}, height, width]"
            raise RuntimeError(f"FrozenBatchNorm2d: expected {expected}, but got {list(x.shape)}.")
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        shift = self.bias - self.running_mean * scale
        return x * scale.view(1, -1, 1, 1) + shift.view(1, -1, 1, 1)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"


publish(globals())
