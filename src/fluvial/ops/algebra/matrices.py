"""Diagonals and adjoints."""

from __future__ import annotations

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import checked_dim, checked_sizes
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ops.arrays.shapes import movedim
from fluvial.ops.maths.elementwise import conj
from fluvial.primitives import diagonals

__all__ = ["adjoint", "diag_embed", "diagonal", "trace"]


def _matrix_dims(dim1: int, dim2: int, ndim: int) -> tuple[int, int]:
    dims = checked_dim(dim1, ndim), checked_dim(dim2, ndim)
    if dims[0] == dims[1]:
        raise error(RuntimeError, f"a diagonal needs two dimensions, but {dim1} and {dim2} are the same one.")
    return dims


@method
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal that lies `offset` above the main one, as the last dimension.

    >>> diagonal(flow.arange(6).view(2, 3), 1)
    tensor([1, 5])
    """
    matrices = movedim(input, _matrix_dims(dim1, dim2, tensor_argument(input).ndim), (-2, -1))
    return diagonals.diagonal(matrices, attributes=checked_sizes([offset]))


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros, with the last dimension of `input` as their `diagonal`.

    >>> diag_embed(flow.tensor([7]), 1)
    tensor([[0, 7],
            [0, 0]])
    """
    dims = _matrix_dims(dim1, dim2, tensor_argument(input).ndim + 1)
    size = input.size(-1) + abs(checked_sizes([offset])[0])
    return movedim(diagonals.on_diagonal(input, size, size, int(offset)), (-2, -1), dims).contiguous()


@method
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions, which is also `input.mH`.

    >>> adjoint(flow.tensor([[1j, 2]]))
    tensor([[0.-1.j],
            [2.-0.j]])
    """
    return conj(input).mT if tensor_argument(input).ndim else conj(input)


def mH(input: Tensor) -> Tensor:
    """The conjugate transpose of the last two dimensions."""
    return adjoint(input)


method(property(mH), "mH")


@method
@autocast_float32
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal.

    >>> trace(flow.arange(4).view(2, 2))
    tensor(3)
    """
    if tensor_argument(input).ndim != 2:
        raise error(RuntimeError, f"expected a matrix, but got a tensor of shape {list(input.shape)}.")
    return diagonal(input).sum()
