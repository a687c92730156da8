"""The norms outside `linalg`, whose arguments mean other things than those of `linalg.norm`."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.errors import error, published
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import integers, real_number, widened
from fluvial.ops.arrays.reductions import Dims
from fluvial.ops.forms import pointwise, with_out
from fluvial.ops.linalg.norms import matrix_norm, vector_norm
from fluvial.primitives.logic import choose

__all__ = ["frobenius_norm", "norm", "norm_except_dim", "nuclear_norm", "renorm"]


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """The `p`-norm of all the elements along `dim`, however many dimensions that names; or the nuclear norm, "nuc".

    >>> norm(flow.tensor([[1.0, -2.0], [3.0, 4.0]]), 1)
    tensor(10.)
    """
    every = tuple(range(tensor_argument(input).ndim))
    if p is None or (p == "fro" and not (isinstance(dim, Sequence) and len(dim) > 2)):
        p = 2
    if isinstance(p, str):
        return matrix_norm(input, p, every if dim is None else dim, keepdim, dtype=dtype, out=out)  # type: ignore[arg-type, call-arg]
    return vector_norm(input, p, dim, keepdim, dtype=dtype, out=out)  # type: ignore[call-arg]


def _norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    """`fluvial.norm`."""
    return norm(input, p, dim, keepdim, dtype=dtype)


published(_norm, "norm")
method(_norm)


@with_out
def frobenius_norm(input: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> Tensor:
    """The 2-norm of the elements along one or two dimensions.

    >>> frobenius_norm(flow.ones(2, 2), (0, 1))
    tensor(2.)
    """
    return norm(input, "fro", integers(dim, "dim"), keepdim)


@with_out
def nuclear_norm(input: Tensor, dim: Sequence[int] = (-2, -1), keepdim: bool = False) -> Tensor:
    """The sum of a matrix's singular values.

    >>> nuclear_norm(flow.eye(3))
    tensor(3.)
    """
    return norm(input, "nuc", dim, keepdim)


def _norm_of_slices(x: Tensor, p: float, dim: int) -> Tensor:
    kept = checked_dim(dim, x.ndim)
    others = [other for other in range(x.ndim) if other != kept]
    return vector_norm(x, p, others, keepdim=True) if others else vector_norm(x.unsqueeze(-1), p, -1)


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast with `v`. `dim=-1` gives the norm of all elements.

    >>> norm_except_dim(flow.tensor([[3.0, 4.0]]))
    tensor([[5.]])
    """
    tensor_argument(v)
    return vector_norm(v, pow) if dim == -1 else _norm_of_slices(v, pow, dim)


@pointwise()
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose `p`-norm exceeds `maxnorm`.

    >>> renorm(flow.tensor([[3.0, 4.0], [0.0, 0.5]]), 2, 0, 1)
    tensor([[0.6000, 0.8000],
            [0.0000, 0.5000]])
    """
    p, maxnorm = real_number(p, "p"), real_number(maxnorm, "maxnorm")
    if tensor_argument(input).ndim < 2 or not (p > 0 and maxnorm >= 0):
        given = f"{list(input.shape)}, {p} and {maxnorm}"
        raise error(RuntimeError, f"expected two or more dimensions, p > 0 and maxnorm >= 0, but got {given}.")
    norms = _norm_of_slices(widened(input), p, dim)
    return (input * choose(norms > maxnorm, maxnorm / (norms + 1e-7), 1)).to(input.dtype)
