"""Products of vectors and matrices."""

from __future__ import annotations

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.forms import op, pointwise
from fluvial.primitives.matmul import matmul as matrix_product

__all__ = ["addmm", "bmm", "dot", "matmul", "mm", "mv", "outer"]


def _check_ndims(operands: tuple[Tensor, ...], expected: tuple[int, ...]) -> None:
    found = tuple(tensor_argument(x).ndim for x in operands)
    if found != expected:
        raise error(RuntimeError, f"expected operands of {expected} dimensions, but got {found}. Use `matmul`.")


@op
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`input @ other`. Leading dimensions broadcast, and a vector counts as a row on the left or a column on the right.

    >>> matmul(flow.ones(5, 2, 3), flow.ones(3)).shape
    fluvial.Size([5, 2])
    """
    tensor_argument(input)
    tensor_argument(other)
    return input @ other


@op
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices.

    >>> mm(flow.ones(1, 3), flow.ones(3, 1))
    tensor([[3.]])
    """
    _check_ndims((input, mat2), (2, 2))
    return input @ mat2


@op
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices.

    >>> bmm(flow.ones(2, 1, 3), flow.ones(2, 3, 4)).shape
    fluvial.Size([2, 1, 4])
    """
    _check_ndims((input, mat2), (3, 3))
    if len(input) != len(mat2):
        raise error(RuntimeError, f"the batches have {len(input)} and {len(mat2)} matrices. Use `matmul` to broadcast.")
    return input @ mat2


@op
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector.

    >>> mv(flow.ones(1, 3), flow.ones(3))
    tensor([3.])
    """
    _check_ndims((input, vec), (2, 1))
    return input @ vec


@op
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors.

    >>> dot(flow.arange(3), flow.arange(3))
    tensor(5)
    """
    _check_ndims((input, tensor), (1, 1))
    return input @ tensor


@op
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The outer product of two vectors.

    >>> outer(flow.tensor([2]), flow.arange(3))
    tensor([[0, 2, 4]])
    """
    _check_ndims((input, vec2), (1, 1))
    return input.unsqueeze(1) * vec2


@pointwise()
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    """`beta * input + alpha * mat1 @ mat2`. With `beta=0`, even NaNs in `input` are left out.

    >>> addmm(flow.ones(1), flow.ones(1, 3), flow.ones(3, 1))
    tensor([[4.]])
    """
    _check_ndims((mat1, mat2), (2, 2))
    tensor_argument(input)
    if beta != 1:
        input = input * beta if beta != 0 else input.clone().zero_()
    return matrix_product(mat1 if alpha == 1 else mat1 * alpha, mat2, input)
