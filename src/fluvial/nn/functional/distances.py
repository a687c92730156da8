"""Distances and similarities between vectors."""

from __future__ import annotations

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.level import constant_beside
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.arguments import check_floating, widened
from fluvial.ops.linalg.norms import vector_norm
from fluvial.primitives.logic import choose

__all__ = ["cosine_similarity", "pairwise_distance", "pdist"]


@fused
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`, whose norms count as at least `eps`.

    >>> cosine_similarity(flow.tensor([[3.0, 4.0]]), flow.tensor([[1.0, 0.0]]))
    tensor([0.6000])
    """
    dtype = ops.result_type(x1, x2)
    if not dtype.is_floating_point or not eps >= 0:
        raise error(RuntimeError, f"expected real floats and an eps of at least 0, but got {dtype} and {eps}.")

    def direction(x: Tensor) -> Tensor:
        norm = vector_norm(x, 2, dim, keepdim=True)
        return x / choose(norm < eps, norm - norm.detach() + eps, norm)

    a, b = (direction(widened(x.to(dtype))) for x in ops.broadcast_tensors(x1, x2))
    return (a * b).sum(dim).to(dtype)


@fused
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension.

    >>> pairwise_distance(flow.tensor([[3.0, 4.0]]), flow.zeros(1, 2))
    tensor([5.0000])
    """
    tensor_argument(x2)
    return vector_norm(ops.sub(x1, x2) + eps * 1.0, p, -1, keepdim)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm distance of each row from each later one.

    >>> pdist(flow.tensor([[0.0], [1.0], [5.0]]))
    tensor([1., 5., 4.])
    """
    check_floating(input)
    if input.ndim != 2 or not p >= 0:
        raise error(RuntimeError, f"expected a matrix and a p of at least 0, but got {list(input.shape)} and {p}.")
    count = input.shape[0]
    rows, columns = constant_beside(ops.triu_indices(count, count, 1, device=input.device), input).unbind()
    distances = ops.cdist(input, input, p, "donot_use_mm_for_euclid_dist")
    return distances.flatten().index_select(0, rows * count + columns).to(input.dtype)
