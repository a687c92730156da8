"""Checks and conversions of the arguments that much of linear algebra takes."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.arguments import flag
from fluvial.primitives.diagonals import heights
from fluvial.primitives.factorizations.base import matrix_sizes, square_size
from fluvial.primitives.matmul import check_same_dtype


def with_batch(x: Tensor, batch: Sequence[int]) -> Tensor:
    return x if x.shape[:-2] == batch else x.expand(*batch, *x.shape[-2:])


def system(A: Tensor, B: Tensor, left: bool = True) -> list[Tensor]:
    """The two sides of `A @ X = B`, with one batch shape. `X @ A = B` is transposed into that form."""
    size, (rows, columns) = square_size(tensor_argument(A)), matrix_sizes(tensor_argument(B))
    check_same_dtype(A._meta, B._meta)
    if size != (rows if flag(left, "left") else columns):
        equation = "A @ X = B" if left else "X @ A = B"
        raise error(RuntimeError, f"no X fits {equation}, where A is {size} by {size} and B is {rows} by {columns}.")
    batch = broadcast_shapes(A.shape[:-2], B.shape[:-2])
    return [with_batch(x, batch) for x in ((A, B) if left else (A.mT, B.mT))]


def holds_vectors(B: Tensor, A: Tensor) -> bool:
    """Whether the right-hand side `B` is one vector, or one for each of `A`'s matrices."""
    return tensor_argument(B).ndim == 1 or (B.ndim > 1 and B.shape == tensor_argument(A).shape[:-1])


def check_square(A: Tensor) -> None:
    """As `square_size`, but for any dtype."""
    if tensor_argument(A).ndim < 2 or A.shape[-2] != A.shape[-1]:
        raise error(RuntimeError, f"expected square matrices, but got a tensor of shape {list(A.shape)}.")


def identity_like(A: Tensor) -> Tensor:
    return (heights(A) == 0).to(A.dtype)
