"""Products of vectors, of many matrices, and of a matrix with itself."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.autocasting import autocast_float32, autocast_low
from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes, checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import check_inexact, check_same_dtype, check_tensors, integer, widened
from fluvial.ops.arrays.arguments import counting
from fluvial.ops.arrays.shapes import stack
from fluvial.ops.forms import with_numpy_names, with_out
from fluvial.ops.linalg.arguments import check_square, identity_like, with_batch
from fluvial.ops.linalg.solvers import inv
from fluvial.primitives.diagonals import heights
from fluvial.primitives.factorizations.base import matrix_sizes
from fluvial.primitives.factorizations.exponential import exponential
from fluvial.primitives.factorizations.triangular import solve_triangular
from fluvial.primitives.logic import choose

__all__ = ["cross", "diagonal", "householder_product", "matrix_exp", "matrix_power", "multi_dot", "vander", "vecdot"]


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`fluvial.diagonal`, of the last two dimensions by default.

    >>> diagonal(flow.arange(8).view(2, 2, 2))
    tensor([[0, 3],
            [4, 7]])
    """
    tensor_argument(A)
    return A.diagonal(offset, dim1, dim2)


@with_out
@with_numpy_names
@autocast_low
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of the vectors along `dim`, with `x` conjugated. The other dimensions broadcast.

    >>> vecdot(flow.ones(2, 3), flow.arange(3.0))
    tensor([3., 3.])
    """
    check_same_dtype(x, y, "y")
    check_inexact(x.dtype)
    if x.ndim == y.ndim == 1 and x.shape != y.shape:
        raise error(RuntimeError, f"the vectors have {len(x)} and {len(y)} elements.")
    return (widened(x).conj() * widened(y)).sum(integer(dim, "dim")).to(x.dtype)


@with_out
@with_numpy_names
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors along `dim`, which have three elements. The other dimensions broadcast.

    >>> cross(flow.tensor([1, 0, 0]), flow.tensor([0, 1, 0]))
    tensor([0, 0, 1])
    """
    check_same_dtype(input, other, "other")
    if input.ndim != other.ndim or (input.size(dim), other.size(dim)) != (3, 3):
        shapes = f"{list(input.shape)} and {list(other.shape)}"
        raise error(RuntimeError, f"expected equally many dimensions, and size 3 at dim={dim}, but got {shapes}.")
    broadcast_shapes(input.shape, other.shape)
    a, b = widened(input).unbind(dim), widened(other).unbind(dim)
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, checked_dim(dim, input.ndim)).to(input.dtype).contiguous()


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """Where to split each run of matrices, of which number `i` is `sizes[i]` by `sizes[i + 1]`."""
    count = len(sizes) - 1
    costs, splits = {(i, i + 1): 0 for i in range(count)}, {}
    for length in range(2, count + 1):
        for i, j in zip(range(count), range(length, count + 1)):
            options = ((costs[i, k] + costs[k, j] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j))
            costs[i, j], splits[i, j] = min(options)
    return splits


@with_out
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in the cheapest order. The first and the last may be vectors.

    >>> multi_dot([flow.ones(2), flow.ones(2, 3), flow.ones(3)])
    tensor(6.)
    """
    check_tensors(tensors)
    ndims = [x.ndim for x in tensors]
    if len(ndims) < 2 or not {ndims[0], ndims[-1]} <= {1, 2} or set(ndims[1:-1]) - {2}:
        raise error(RuntimeError, f"expected two or more matrices, or vectors at the ends, but got {ndims} dimensions.")
    first, *middle, last = tensors
    matrices = [
        first if first.ndim == 2 else first.unsqueeze(0),
        *middle,
        last if last.ndim == 2 else last.unsqueeze(1),
    ]
    splits = _cheapest_splits([len(matrices[0]), *(x.shape[1] for x in matrices)])

    def product(i: int, j: int) -> Tensor:
        return matrices[i] if j == i + 1 else product(i, splits[i, j]) @ product(splits[i, j], j)

    return product(0, len(matrices)).view(first.shape[:-1] + last.shape[1:])


@with_out
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of a matrix, or of its inverse if `n` is negative.

    >>> matrix_power(flow.tensor([[1, 1], [1, 0]]), 10)
    tensor([[89, 55],
            [55, 34]])
    """
    check_square(input)
    if integer(n, "n") in (0, 1):
        copy = input.clone().contiguous()
        return copy if n else copy.copy_(identity_like(input))
    result = base = input if n > 0 else inv(input)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return result


def matrix_exp(input: Tensor) -> Tensor:
    """The sum of `matrix_power(input, n) / n!` over all `n`.

    >>> matrix_exp(flow.tensor([[0.0, 2.0], [0.0, 0.0]]))
    tensor([[1., 2.],
            [0., 1.]])
    """
    check_square(input)
    return exponential(widened(input), attributes=(input.shape[-1],)).to(input.dtype)


def powers_of(x: Tensor, count: int) -> Tensor:
    """Powers 0 to `count - 1` of each element, in a new last dimension."""
    factors = x.unsqueeze(-1).expand(*x.shape, count)
    return choose(counting(x, count) == 0, True, factors).cumprod(-1, dtype=x.dtype if x.is_floating_point() else None)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The Vandermonde matrix of each vector: a row for each element, with its powers 0 to `N - 1`.

    >>> vander(flow.tensor([2, 3]), N=3)
    tensor([[1, 2, 4],
            [1, 3, 9]])
    """
    x = x if tensor_argument(x).ndim else x.unsqueeze(0)
    count = x.shape[-1] if N is None else integer(N, "N")
    if count < 2 or x.dtype in (dtypes.bool, dtypes.float16, dtypes.bfloat16):
        raise error(
            RuntimeError, f"expected N > 1, and integers or floats of 32 bits or more, but got {count}, {x._meta}."
        )
    return powers_of(x, count)


def reflected(reflectors: Tensor, tau: Tensor, x: Tensor, *, adjoint: bool = False) -> Tensor:
    """`Q @ x` or `Q.mH @ x`, for the product `Q` of Householder reflections that `geqrf` describes."""
    rows, columns = matrix_sizes(tensor_argument(reflectors))
    check_same_dtype(reflectors, tau, "tau")
    if not tau.ndim or tau.shape[:-1] != reflectors.shape[:-2] or tau.shape[-1] > min(rows, columns):
        raise error(RuntimeError, f"`tau` of {list(tau.shape)} does not fit reflectors of {list(reflectors.shape)}.")
    v = reflectors[..., : tau.shape[-1]]
    v = choose(heights(v) < 0, v, heights(v) == 0)
    scales = (tau.conj() if adjoint else tau).unsqueeze(-1)
    # All reflections at once: Schreiber and Van Loan's compact form, with its triangle solved for and never inverted.
    overlaps = with_batch(scales * (v.mH @ v), x.shape[:-2])
    return x - v @ solve_triangular(overlaps, scales * (v.mH @ x), attributes=(not adjoint, True))


@with_out
@autocast_float32
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflections `I - tau[i] * outer(v, v.conj())`.

    Each `v` is a column of `input`, with a one on the diagonal and zeros above it, as `geqrf` gives them.

    >>> householder_product(*flow.geqrf(flow.tensor([[3.0], [4.0]])))
    tensor([[-0.6000],
            [-0.8000]])
    """
    rows, columns = matrix_sizes(tensor_argument(input))
    if rows < columns:
        raise error(RuntimeError, f"expected at least as many rows as columns, but got {rows} by {columns}.")
    return reflected(input, tau, identity_like(input))
