"""Normalization layers that keep no running statistics."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn import init
from fluvial.nn.functional.normalization import across_channels
from fluvial.nn.functional.windows import positive_integer
from fluvial.nn.modules.linear import Where, add_parameters
from fluvial.nn.modules.module import Module
from fluvial.nn.modules.utils import as_tuple
from fluvial.nn.parameter import OptionalParameter

__all__ = ["CrossMapLRN2d", "GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _AffineNorm(Module):
    weight: OptionalParameter
    bias: OptionalParameter

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_AffineNorm):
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


class RMSNorm(Module):
    """Divides by the root mean square of the last dimensions, which are `normalized_shape`. Then it scales.

    >>> RMSNorm(2, elementwise_affine=False)(flow.tensor([1.0, 7.0]))
    tensor([0.2000, 1.4000])
    """

    _repr_attributes = "eps", "elementwise_affine"
    weight: OptionalParameter

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_tuple(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        add_parameters(self, device, dtype, weight=self.normalized_shape if elementwise_affine else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the weight to 1."""
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}"


class GroupNorm(_AffineNorm):
    """Gives each of an example's groups of channels mean 0 and variance 1. Then it scales and shifts each channel.

    >>> GroupNorm(1, 2, affine=False)(flow.tensor([[1.0, 5.0]]))
    tensor([[-1.0000,  1.0000]])
    """

    _repr_attributes = "eps", "affine"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Where = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups.")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        shape = (num_channels,) if affine else None
        add_parameters(self, device, dtype, weight=shape, bias=shape if bias else None)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {super().extra_repr()}, bias={self.bias is not None}"


class _ResponseNorm(Module):
    _repr_attributes = "alpha", "beta", "k"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def extra_repr(self) -> str:
        return f"{self.size}, {super().extra_repr()}"


class LocalResponseNorm(_ResponseNorm):
    """Divides by `(k + alpha * mean) ** beta`, where the mean is of the squares in `size` neighbouring channels.

    >>> LocalResponseNorm(2, alpha=2, beta=1, k=0)(flow.ones(1, 2, 1)).flatten()
    tensor([1.0000, 0.5000])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class CrossMapLRN2d(_ResponseNorm):
    """`LocalResponseNorm` for images. A window of even `size` has its extra channel after the centre, not before.

    >>> CrossMapLRN2d(2, alpha=2, beta=1, k=0)(flow.ones(1, 2, 1, 1)).flatten()
    tensor([0.5000, 1.0000])
    """

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1) -> None:
        super().__init__(size, alpha, beta, k)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4:
            raise ValueError(f"CrossMapLRN2d: expected 4D input, but got {list(input.shape)}.")
        size = positive_integer("size", self.size)
        return across_channels(input, size, (size - 1) // 2, self.alpha, self.beta, self.k)
