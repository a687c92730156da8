"""Linear maps, embeddings and dropout."""

from __future__ import annotations

from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arrays.indexing import as_indices
from fluvial.ops.arrays.reductions import check_inexact
from fluvial.ops.random import draw
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import checked, gather
from fluvial.primitives.logic import choose
from fluvial.primitives.matmul import matmul
from fluvial.primitives.mutation import update

__all__ = ["dropout", "embedding", "linear", "one_hot"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`.

    >>> linear(flow.ones(2), flow.ones(1, 2), flow.ones(1))
    tensor([3.])
    """
    ndims = tensor_argument(input).ndim, tensor_argument(weight).ndim
    if not ndims[0] or ndims[1] not in (1, 2):
        raise error(RuntimeError, f"expected an input with a dimension and a weight with 1 or 2, but got {ndims}.")
    if ndims[1] == 1:
        return input @ weight if bias is None else input @ weight + bias
    rows = input.unsqueeze(0) if ndims[0] == 1 else input
    result = matmul(rows, weight.mT) if bias is None else matmul(rows, weight.mT, bias)
    return result.squeeze(0) if ndims[0] == 1 else result


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    >>> embedding(flow.tensor([1]), flow.eye(2))
    tensor([[0., 1.]])
    """
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise error(NotImplementedError, "max_norm, scale_grad_by_freq and sparse are not supported. Leave them out.")
    if tensor_argument(weight).ndim != 2:
        raise error(RuntimeError, f"`weight` must be a matrix, but is {list(weight.shape)}.")
    count, width = weight.shape
    index = as_indices(input).reshape(input.numel(), 1)
    rows = gather(weight, index.expand(-1, width), attributes=(-2, IndexError))
    if padding_idx is not None:
        if not -count <= checked_sizes([padding_idx])[0] < count:
            raise error(AssertionError, f"padding_idx {padding_idx} is not one of the {count} rows of `weight`.")
        rows = choose(index == padding_idx % count, rows.detach(), rows)
    return rows.view(*input.shape, width)


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """For each class in `input`, a row of zeros with a 1 at that class. By default the largest class is the last.

    >>> one_hot(flow.tensor([2]))
    tensor([[0, 0, 1]])
    """
    if tensor_argument(input).dtype is not dtypes.int64:
        raise error(RuntimeError, f"classes must be int64, but got {input.dtype}. Convert them with `long()`.")
    if num_classes == -1:
        num_classes = int(input.max()) + 1
    classes = checked(input, num_classes, fault=RuntimeError).unsqueeze(-1).expand(*input.shape, num_classes)
    return (classes == indices_along(classes, -1)).long()


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others so that the mean stays.

    >>> sorted(set(dropout(flow.ones(99), 0.5).tolist()))
    [0.0, 2.0]
    """
    meta = tensor_argument(input)
    if not 0 <= p <= 1:
        raise error(ValueError, f"the probability has to be between 0 and 1, but got {p}.")
    if not training or p == 0 or not meta.numel:
        return input
    check_inexact(meta.dtype)
    return update(_dropout, input, p) if inplace else _dropout(input, p)


@fused
def _dropout(x: Tensor, p: float) -> Tensor:
    return x * (draw(x) >= p) * (1 / (1 - p) if p < 1 else 0.0)
