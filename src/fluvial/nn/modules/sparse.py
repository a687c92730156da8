"""Tables of learned vectors."""

from __future__ import annotations

from typing import Self

from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn import init
from fluvial.nn.functional.embeddings import padding_row, refuse_sparse
from fluvial.nn.functional.layers import FailedAssertion
from fluvial.nn.modules.linear import Where
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter
from fluvial.ops import empty

__all__ = ["Embedding", "EmbeddingBag"]

_DEFAULTS = {"padding_idx": None, "max_norm": None, "norm_type": 2, "scale_grad_by_freq": False, "mode": None}


def _sizes_of(embeddings: Tensor) -> tuple[int, int]:
    if embeddings.ndim != 2:
        raise FailedAssertion(f"from_pretrained: expected a matrix, but got {list(embeddings.shape)}.")
    return embeddings.shape[0], embeddings.shape[1]


class _Table(Module):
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
        refuse_sparse(sparse)
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if _weight is not None and _weight.shape != shape:
            name = type(self).__name__
            raise FailedAssertion(f"{name}: expected a weight of {list(shape)}, but got {list(_weight.shape)}.")
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = Parameter(empty(shape, device=device, dtype=dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the table from the standard normal distribution, with zeros in the row `padding_idx`."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def extra_repr(self) -> str:
        changed = (name for name in self._repr_attributes if getattr(self, name) != _DEFAULTS[name])
        settings = "".join(f", {name}={getattr(self, name)!r}" for name in changed)
        return f"{self.num_embeddings}, {self.embedding_dim}{settings}"


class Embedding(_Table):
    """A table of learned vectors. The row `padding_idx` starts at zero, and gets no gradient.

    >>> Embedding(10, 2, padding_idx=0)(flow.tensor([0])).tolist()
    [[0.0, 0.0]]
    """

    _repr_attributes = "padding_idx", "max_norm", "norm_type", "scale_grad_by_freq"

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """An embedding with this matrix as its weight."""
        count, width = _sizes_of(embeddings)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(count, width, *options, _weight=embeddings, _freeze=freeze)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of bags of learned vectors: the rows of the input, or its parts from `offsets` on.

    >>> EmbeddingBag.from_pretrained(flow.eye(2))(flow.tensor([[0, 1]]))
    tensor([[0.5000, 0.5000]])
    """

    _repr_attributes = "max_norm", "norm_type", "scale_grad_by_freq", "mode", "padding_idx"

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Bags of the rows of this matrix."""
        count, width = _sizes_of(embeddings)
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        bags = cls(count, width, *options, embeddings, include_last_offset, padding_idx)
        bags.weight.requires_grad_(not freeze)
        return bags

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input, self.weight, offsets, *options, per_sample_weights, self.include_last_offset, self.padding_idx
        )
