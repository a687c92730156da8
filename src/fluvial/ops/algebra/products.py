"""Products of vectors and matrices."""

from __future__ import annotations

from fluvial.core.autocasting import autocast_low
from fluvial.core.errors import error
from fluvial.core.promotion import promote_types
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import check_reals, flag
from fluvial.ops.forms import op, pointwise, short_op, synonym
from fluvial.primitives.matmul import matmul as matrix_product
from fluvial.primitives.matmul import product

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "dot", "ger", "kron", "matmul", "mm", "mv", "outer", "vdot",
]  # fmt: skip


def check_ndims(operands: tuple[Tensor, ...], expected: tuple[int, ...]) -> None:
    found = tuple(tensor_argument(x).ndim for x in operands)
    if found != expected:
        raise error(RuntimeError, f"expected operands of {expected} dimensions, but got {found}. Use `matmul`.")


def check_batches(first: Tensor, second: Tensor) -> None:
    check_ndims((first, second), (3, 3))
    if len(first) != len(second):
        raise error(RuntimeError, f"the batches have {len(first)} and {len(second)} matrices. Use `matmul`.")


@op
def matmul(
    input: Tensor, other: Tensor, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1
) -> Tensor:
    """`input @ other`. Leading dimensions broadcast, and a vector counts as a row on the left or a column on the right.

    The other arguments are OneFlow's: they transpose the matrices, and scale the product.

    >>> matmul(flow.ones(5, 2, 3), flow.ones(3)).shape
    fluvial.Size([5, 2])
    """
    tensor_argument(input)
    tensor_argument(other)
    if transpose_a is not False or transpose_b is not False:
        input = input.mT if flag(transpose_a, "transpose_a") and input.ndim > 1 else input
        other = other.mT if flag(transpose_b, "transpose_b") and other.ndim > 1 else other
    if type(alpha) is int and alpha == 1:
        return input @ other
    check_reals(alpha=alpha)
    return _scaled(input @ other, alpha)


@op
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices.

    >>> mm(flow.ones(1, 3), flow.ones(3, 1))
    tensor([[3.]])
    """
    check_ndims((input, mat2), (2, 2))
    return input @ mat2


@op
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices.

    >>> bmm(flow.ones(2, 1, 3), flow.ones(2, 3, 4)).shape
    fluvial.Size([2, 1, 4])
    """
    check_batches(input, mat2)
    return input @ mat2


@short_op
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector.

    >>> mv(flow.ones(1, 3), flow.ones(3))
    tensor([3.])
    """
    check_ndims((input, vec), (2, 1))
    return product(input, vec)


@short_op
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors.

    >>> dot(flow.arange(3), flow.arange(3))
    tensor(5)
    """
    check_ndims((input, tensor), (1, 1))
    return product(input, tensor)


@short_op
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The outer product of two vectors.

    >>> outer(flow.tensor([2]), flow.arange(3))
    tensor([[0, 2, 4]])
    """
    check_ndims((input, vec2), (1, 1))
    return input.unsqueeze(1) * vec2


ger = synonym(outer, "ger")


@op
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with `input` conjugated.

    >>> vdot(flow.tensor([1j]), flow.tensor([1j]))
    tensor(1.+0.j)
    """
    check_ndims((input, other), (1, 1))
    return product(input.conj(), other)


@op
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block for each element of `input`, which holds `other` times that element.

    >>> kron(flow.tensor([1, 10]), flow.tensor([1, 2]))
    tensor([ 1,  2, 10, 20])
    """
    ndim = max(tensor_argument(input).ndim, tensor_argument(other).ndim)
    blocks, within = ((1,) * (ndim - x.ndim) + tuple(x.shape) for x in (input, other))
    spread = input.reshape([size for count in blocks for size in (count, 1)])
    tiled = other.reshape([size for count in within for size in (1, count)])
    return (spread * tiled).reshape([a * b for a, b in zip(blocks, within)])


def _scaled(x: Tensor, factor: complex) -> Tensor:
    """As in BLAS, the factor takes the tensor's dtype."""
    if factor == 1:
        return x
    if isinstance(factor, complex) and not x.dtype.is_complex:
        if factor.imag:
            raise error(RuntimeError, f"a tensor of {x.dtype} cannot be scaled by {factor}. Convert it with `to`.")
        factor = factor.real
    return (x * (factor if dtypes.is_inexact(x.dtype) else int(factor.real))).to(x.dtype)


def _addend(input: Tensor, beta: complex) -> Tensor:
    tensor_argument(input)
    return input.clone().zero_() if beta == 0 else _scaled(input, beta)


def _added_product(input: Tensor, a: Tensor, b: Tensor, beta: complex, alpha: complex) -> Tensor:
    a, b = (_scaled(a, alpha), b) if alpha != 1 and a.numel() <= b.numel() else (a, _scaled(b, alpha))
    return matrix_product(a, b, _addend(input, beta))


@pointwise()
@autocast_low
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    """`beta * input + alpha * mat1 @ mat2`. With `beta=0`, even NaNs in `input` are left out.

    >>> addmm(flow.ones(1), flow.ones(1, 3), flow.ones(3, 1))
    tensor([[4.]])
    """
    check_ndims((mat1, mat2), (2, 2))
    return _added_product(input, mat1, mat2, beta, alpha)


@pointwise()
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    """`addmm`, for a matrix and a vector.

    >>> addmv(flow.ones(1), flow.ones(1, 3), flow.ones(3), alpha=2)
    tensor([7.])
    """
    check_ndims((mat, vec), (2, 1))
    tensor_argument(input)
    return _added_product(input.unsqueeze(-1), mat, vec.unsqueeze(-1), beta, alpha).squeeze(-1)


@pointwise()
@autocast_low
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    """`addmm`, for two equally long batches of matrices.

    >>> baddbmm(flow.ones(1), flow.ones(2, 1, 3), flow.ones(2, 3, 1)).flatten()
    tensor([4., 4.])
    """
    check_batches(batch1, batch2)
    return _added_product(input, batch1, batch2, beta, alpha)


@pointwise()
@autocast_low
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    """`baddbmm`, with the products summed over the batch.

    >>> addbmm(flow.ones(1), flow.ones(2, 1, 3), flow.ones(2, 3, 1))
    tensor([[7.]])
    """
    check_batches(batch1, batch2)
    if batch1.shape[2] != batch2.shape[1]:
        raise error(RuntimeError, f"shapes {list(batch1.shape)} and {list(batch2.shape)} cannot be multiplied.")
    return _added_product(input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta, alpha)


@pointwise()
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: complex = 1, alpha: complex = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`. With `beta=0`, even NaNs in `input` are left out.

    >>> addr(flow.ones(1), flow.tensor([2.0]), flow.arange(3.0))
    tensor([[1., 3., 5.]])
    """
    tensor_argument(input)
    update = outer(vec1, vec2)
    input = input.expand(update.shape)
    dtype = promote_types(input.dtype, update.dtype)
    for factor in beta, alpha:
        is_fraction = isinstance(factor, float) and not dtypes.is_inexact(dtype)
        if is_fraction or (isinstance(factor, bool) and dtype is not dtypes.bool):
            raise error(RuntimeError, f"a result of {dtype} cannot be scaled by {factor!r}. Pass a number of its kind.")
    return _addend(input.to(dtype), beta) + _scaled(update.to(dtype), alpha)
