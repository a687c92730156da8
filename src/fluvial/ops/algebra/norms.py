"""`fluvial.norm`, whose arguments mean other things than those of `linalg.norm`."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.errors import published
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arrays.reductions import Dims
from fluvial.ops.linalg.norms import matrix_norm, vector_norm

__all__ = ["norm"]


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
