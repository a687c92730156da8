"""Normalization layers that can keep running statistics of each channel."""

from __future__ import annotations

import warnings
from typing import Any

from fluvial.core.tensor import Tensor
from fluvial.distributed.env import get_world_size
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn.functional.normalization import sync_batch_norm
from fluvial.nn.modules.lazy import _LazyLayer, lazy_forms
from fluvial.nn.modules.linear import Where, add_parameters
from fluvial.nn.modules.module import Module
from fluvial.nn.modules.normalization import _AffineNorm
from fluvial.ops import ones, zeros

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d",
    "SyncBatchNorm",
]  # fmt: skip


class _NormBase(_AffineNorm):
    _repr_attributes = "eps", "momentum", "affine"
    _version = 2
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
        """Set the running mean to 0 and the running variance to 1, and count batches from 0."""
        for statistic, start in (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0):
            if self.track_running_stats and statistic is not None:
                statistic.fill_(start)

    def reset_parameters(self) -> None:
        """`reset_running_stats`, and set the weight to 1 and the bias to 0."""
        self.reset_running_stats()
        super().reset_parameters()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any) -> None:
        if local_metadata.get("version", 1) < 2 and self.num_batches_tracked is not None:  # from before the counter
            count = self.num_batches_tracked
            state_dict.setdefault(
                f"{prefix}num_batches_tracked", zeros((), dtype=count.dtype) if count.is_meta else count
            )
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._input_dims:
            expected = " or ".join(f"{ndim}D" for ndim in self._input_dims)
            raise ValueError(f"{self._get_name()}: expected {expected} input, but got {list(input.shape)}.")

    def extra_repr(self) -> str:
        rest = f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        return f"{self.num_features}, {super().extra_repr()}, {rest}"


class _BatchNorm(_NormBase):
    _only_normalizes = True  # so that a `SyncBatchNorm` can take its place

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        tracks = self.track_running_stats or not self.training
        mean, variance = (self.running_mean, self.running_var) if tracks else (None, None)
        count = self.num_batches_tracked if tracks and self.training else None
        momentum: float | Tensor = self.momentum or 0.0
        if self.momentum is None and count is not None:  # a plain average over all batches
            momentum = 1 / (count + 1).double()
        result = self._normalized(input, mean, variance, momentum)
        if count is not None:
            count.add_(1)
        return result

    def _normalized(self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: Any) -> Tensor:
        uses_batch = self.training or (mean is None and variance is None)
        return F.batch_norm(input, mean, variance, self.weight, self.bias, uses_batch, momentum, self.eps)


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


class SyncBatchNorm(_BatchNorm):
    """Batch normalization whose training statistics are those of the batches of all ranks together.

    All ranks must then call it, and run backward, together. A global tensor is the whole batch already, so with one,
    any batch norm does this.

    >>> SyncBatchNorm.convert_sync_batchnorm(flow.nn.Sequential(BatchNorm2d(3)))[0]
    SyncBatchNorm(3, eps=1e-05, momentum=0.1, affine=True, bias=True, track_running_stats=True)
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Where = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if process_group is not None:
            raise NotImplementedError(
                "SyncBatchNorm: there are no process groups. For some of the ranks, use a global tensor on them."
            )
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input, but got {list(input.shape)}.")

    def _normalized(self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: Any) -> Tensor:
        if self.training and get_world_size() > 1 and input.is_local:
            return sync_batch_norm(input, mean, variance, self.weight, self.bias, momentum, self.eps)
        return super()._normalized(input, mean, variance, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """`module`, with each batch norm in it replaced by one of these, which shares its tensors."""
        converted = module
        if isinstance(module, _BatchNorm):
            if not module._only_normalizes:
                raise NotImplementedError(
                    f"convert_sync_batchnorm: a {module._get_name()} does more than normalize. Use a plain batch norm"
                    " in its place, or global tensors, whose statistics are always the whole batch's."
                )
            settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(*settings, process_group).train(module.training)
            for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked":
                setattr(converted, name, getattr(module, name))
        for name, child in module.named_children():
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Where = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        x = input if input.ndim == max(self._input_dims) else input.unsqueeze(0)
        if x.shape[1] != self.num_features:
            message = f"{self._get_name()}: expected {self.num_features} channels, but `input` is {list(input.shape)}."
            if self.affine:
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)
        uses_input = self.training or not self.track_running_stats
        statistics = self.running_mean, self.running_var
        result = F.instance_norm(x, *statistics, self.weight, self.bias, uses_input, self.momentum or 0.0, self.eps)
        return result if x is input else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Normalizes each channel of each example of [batch, channels, length], or of one without a batch.

    >>> InstanceNorm1d(1)(flow.tensor([[1.0, 5.0]]))
    tensor([[-1.0000,  1.0000]])
    """

    _input_dims = 2, 3


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d`, for [batch, channels, height, width].

    >>> InstanceNorm2d(1)(flow.ones(1, 1, 1, 2)).flatten().tolist()
    [0.0, 0.0]
    """

    _input_dims = 3, 4


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d`, for [batch, channels, depth, height, width].

    >>> InstanceNorm3d(1)(flow.ones(1, 1, 1, 1, 2)).flatten().tolist()
    [0.0, 0.0]
    """

    _input_dims = 4, 5


class _LazyNorm(_LazyLayer):
    _size_name = "num_features"

    # As in PyTorch, a lazy instance norm has batch normalization's defaults too.
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Where = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, device, dtype, bias=bias)


LazyBatchNorm1d, LazyBatchNorm2d, LazyBatchNorm3d = lazy_forms(
    _LazyNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d, needs_batch=True
)
LazyInstanceNorm1d, LazyInstanceNorm2d, LazyInstanceNorm3d = lazy_forms(
    _LazyNorm, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
)
