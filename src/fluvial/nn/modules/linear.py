"""Linear maps, embeddings, and layers that only rearrange."""

from __future__ import annotations

import math
from typing import Any, Self, TypeAlias

from fluvial.core.device import device as Device
from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn import init
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter
from fluvial.ops import empty

__all__ = ["Embedding", "Flatten", "Identity", "Linear"]

Where: TypeAlias = str | Device | None


def add_parameters(module: Module, device: Where, dtype: DType | None, **shapes: tuple[int, ...] | None) -> None:
    """Register a parameter of each shape, still to be initialised, or None for no shape."""
    for name, shape in shapes.items():
        parameter = None if shape is None else Parameter(empty(shape, device=device, dtype=dtype))
        module.register_parameter(name, parameter)


def reset_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """Draw both uniformly, within one over the root of the fan-in."""
    init.kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in = math.prod(weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0.0
        init.uniform_(bias, -bound, bound)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer.

    >>> Identity(64)(flow.ones(1))
    tensor([1.])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges a range of dimensions: by default, all after the batch.

    >>> Flatten()(flow.ones(2, 3, 4)).shape
    fluvial.Size([2, 12])
    """

    _repr_attributes = "start_dim", "end_dim"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Linear(Module):
    """`input @ weight.T + bias`.

    >>> Linear(3, 5)(flow.ones(2, 3)).shape
    fluvial.Size([2, 5])
    """

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Where = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        add_parameters(self, device, dtype, weight=(out_features, in_features), bias=(out_features,) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Embedding(Module):
    """A table of learned vectors. The row `padding_idx` starts at zero, and gets no gradient.

    >>> Embedding(10, 2, padding_idx=0)(flow.tensor([0])).tolist()
    [[0.0, 0.0]]
    """

    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if max_norm is not None or scale_grad_by_freq or sparse:
            raise NotImplementedError("Embedding: max_norm, scale_grad_by_freq and sparse are not supported.")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise AssertionError(f"Embedding: padding_idx {padding_idx} is not one of the {num_embeddings} rows.")
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if _weight is not None and _weight.shape != shape:
            raise AssertionError(f"Embedding: expected a weight of {list(shape)}, but got {list(_weight.shape)}.")
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = Parameter(empty(shape, device=device, dtype=dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any) -> Self:
        """An embedding with this matrix as its weight. The other arguments follow from `padding_idx` on."""
        if embeddings.ndim != 2:
            raise AssertionError(f"from_pretrained: expected a matrix, but got {list(embeddings.shape)}.")
        kwargs |= {"_weight": embeddings, "_freeze": freeze}
        return cls(embeddings.shape[0], embeddings.shape[1], *args, **kwargs)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"
