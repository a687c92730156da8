"""Linear and bilinear maps."""

from __future__ import annotations

from fluvial.core.autocasting import autocast_low
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.primitives.matmul import check_same_dtype, matmul
from fluvial.primitives.matmul import linear as affine

__all__ = ["bilinear", "linear"]


class FailedAssertion(AssertionError, ValueError):
    """A bad argument that PyTorch refuses with an `AssertionError`."""


@autocast_low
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
    if bias is None:
        return affine(input, weight)
    if ndims[0] == 1 and tensor_argument(bias).ndim == 2:  # the input counts as one row
        return affine(input.unsqueeze(0), weight, bias).squeeze(0)
    return affine(input, weight, bias)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature `k`.

    >>> bilinear(flow.ones(2), flow.ones(3), flow.ones(1, 2, 3))
    tensor([6.])
    """
    a, b, w = metas = tensor_argument(input1), tensor_argument(input2), tensor_argument(weight)
    check_same_dtype(*metas, None if bias is None else tensor_argument(bias))
    if w.ndim != 3 or a.shape[:-1] != b.shape[:-1] or a.shape[-1:] + b.shape[-1:] != w.shape[1:]:
        raise error(RuntimeError, f"expected [..., M], [..., N] and a weight of [K, M, N], but got {a}, {b} and {w}.")
    if bias is not None and bias.shape != w.shape[:1]:
        raise error(RuntimeError, f"expected a bias of [{w.shape[0]}], but got {list(bias.shape)}.")
    if w.shape[1] > w.shape[2]:  # the wider input goes first, which leaves the smaller intermediate
        input1, input2, weight = input2, input1, weight.mT
    halfway = matmul(input2.unsqueeze(-2), weight.flatten(0, 1).mT).squeeze(-2).unflatten(-1, weight.shape[:2])
    result = matmul(halfway, input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias
