"""Functions of `linalg` under their older names and signatures, which are methods too."""

from __future__ import annotations

import math

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ops.algebra.products import check_ndims
from fluvial.ops.arguments import check_tensors, flag, integer, real_number
from fluvial.ops.forms import op, with_out
from fluvial.ops.linalg import factorizations, products, rank, solvers
from fluvial.primitives.logic import choose

__all__ = [
    "chain_matmul", "cross", "det", "inverse", "logdet", "matrix_exp", "matrix_power", "pinverse", "slogdet", "vander",
]  # fmt: skip


@op
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`.

    >>> inverse(flow.tensor([[4.0]]))
    tensor([[0.2500]])
    """
    return solvers.inv(input)


@method
@autocast_float32
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`.

    >>> pinverse(flow.tensor([[4.0], [0.0]]))
    tensor([[0.2500, 0.0000]])
    """
    return rank.pinv(input, real_number(rcond, "rcond"))


@method
def det(input: Tensor) -> Tensor:
    """`linalg.det`.

    >>> det(flow.tensor([[1.0, 2.0], [3.0, 4.0]]))
    tensor(-2.)
    """
    return factorizations.det(input)


@op
def slogdet(input: Tensor) -> factorizations.SlogdetResult:
    """`linalg.slogdet`.

    >>> slogdet(flow.zeros(2, 2)).logabsdet
    tensor(-inf)
    """
    return factorizations.slogdet(input)


@method
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, which is NaN for a negative one.

    >>> logdet(flow.tensor([[[1.0]], [[-1.0]]]))
    tensor([0., nan])
    """
    sign, magnitude = factorizations.slogdet(input)
    return sign.log() + magnitude if sign.dtype.is_complex else choose(sign < 0, math.nan, magnitude)


@op
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`.

    >>> matrix_power(flow.tensor([[2.0]]), -2)
    tensor([[0.2500]])
    """
    return products.matrix_power(input, n)


@method
def matrix_exp(input: Tensor) -> Tensor:
    """`linalg.matrix_exp`.

    >>> matrix_exp(flow.ones(1, 1))
    tensor([[2.7183]])
    """
    return products.matrix_exp(input)


@with_out
def chain_matmul(*matrices: Tensor) -> Tensor:
    """`linalg.multi_dot`, for matrices only.

    >>> chain_matmul(flow.ones(1, 2), flow.ones(2, 3), flow.ones(3, 1))
    tensor([[6.]])
    """
    check_tensors(matrices)
    check_ndims(matrices, (2,) * len(matrices))
    return products.multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()


@op
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first dimension of size 3.

    >>> cross(flow.tensor([0, 1, 0]), flow.tensor([1, 0, 0]))
    tensor([ 0,  0, -1])
    """
    if dim is None and 3 not in tensor_argument(input).shape:
        raise error(RuntimeError, f"expected a dimension of size 3, but the shape is {list(input.shape)}.")
    return products.cross(input, other, dim=input.shape.index(3) if dim is None else dim)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """`linalg.vander` of one vector, with the highest power first unless `increasing`.

    >>> vander(flow.tensor([2]), 3)
    tensor([[4, 2, 1]])
    """
    if tensor_argument(x).ndim != 1:
        raise error(RuntimeError, f"expected a vector, but got a tensor of shape {list(x.shape)}.")
    if N is not None and integer(N, "N") < 0:
        raise error(RuntimeError, f"`N` cannot be negative, but got {N}.")
    powers = products.powers_of(x, len(x) if N is None else N)
    return powers if flag(increasing, "increasing") else powers.flip(1)
