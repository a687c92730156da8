"""Norms of vectors and matrices."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.promotion import promote_types
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import check_inexact, widened
from fluvial.ops.arrays.reductions import Dims, reduced_dims
from fluvial.ops.creation import checked_dtype
from fluvial.ops.forms import with_numpy_names, with_out
from fluvial.ops.linalg.factorizations import svdvals
from fluvial.primitives.creation import copy_of
from fluvial.primitives.logic import choose
from fluvial.primitives.reductions import max_, min_, sum_over

__all__ = ["matrix_norm", "norm", "vector_norm"]


def _converted(input: Tensor, dtype: DType | None) -> Tensor:
    own = tensor_argument(input).dtype
    check_inexact(own)
    dtype = checked_dtype(dtype, own)
    if dtype.is_complex != own.is_complex or promote_types(own, dtype) is not dtype:
        raise error(RuntimeError, f"`dtype` must be {own} or a wider one of its kind, but is {dtype}.")
    return input.to(dtype)


@with_out
@with_numpy_names
def vector_norm(
    x: Tensor, ord: float | Tensor = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` along `dim`, with no overflow or underflow on the way.

    An `ord` of inf or -inf gives the largest or smallest magnitude. An `ord` of 0 counts the elements that are not
    zero; a count is constant between its jumps, so its gradient is zeros. Where a norm is 0, so is its gradient.

    >>> vector_norm(flow.tensor([3e30, 4e30]))
    tensor(5.0000e+30)
    """
    return _vector_norm(x, ord.item() if isinstance(ord, Tensor) else ord, dim, keepdim, dtype)


@fused
def _vector_norm(x: Tensor, ord: float, dim: Dims, keepdim: bool, dtype: DType | None) -> Tensor:
    x = _converted(x, dtype)
    if not isinstance(ord, numbers.Real):
        kind = RuntimeError if isinstance(ord, complex) else TypeError
        raise error(kind, f"`ord` must be a real number, but got {ord!r}.")
    dims = reduced_dims(x._meta, dim)
    if (ord < 0 or ord == math.inf) and any(x.shape[one] == 0 for one in dims):
        raise error(RuntimeError, f"the {ord}-norm needs elements, but {list(x.shape)} has none along dim={dim}.")
    result = _norm_along(widened(x), float(ord), dims).to(dtypes.real_part(x.dtype))
    return (result if keepdim else result.squeeze(dims)).contiguous()


def _norm_along(x: Tensor, power: float, dims: tuple[int, ...]) -> Tensor:
    if power == 2:
        return _euclidean(x, dims)
    size = abs(x)
    if power == 0:
        return sum_over(choose(size != size, 1, size.sign()), dims, keepdim=True)
    if power == 1:
        return sum_over(size, dims, keepdim=True)
    if math.isinf(power):
        return _dominant(size, power, dims)
    # The scale cancels in the result, so it needs no gradient.
    scale = _dominant(size.detach(), power, dims)
    scale = choose((scale > 0) & (scale < math.inf), scale, 1)
    if power > 0 and power % 2 == 0 and not x.dtype.is_complex:
        powers = (x / scale) ** power  # smooth at 0, where `abs` would lose its derivatives
    else:
        # Under a small power even a tiny ratio counts, and the root magnifies every rounding.
        ratios = (size.double() if abs(power) < 1 else size) / scale
        powers = ratios**power if power > 2 else power_except_at(0, ratios, power)
    return _root(sum_over(powers, dims, keepdim=True, dtype=dtypes.float64), power) * scale


def _dominant(size: Tensor, power: float, dims: tuple[int, ...]) -> Tensor:
    return (max_ if power > 0 else min_)(size, attributes=(dims, True, size.dtype))


def _euclidean(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    wide = promote_types(x.dtype, dtypes.float64)
    if wide is not x.dtype:  # it holds every square, so one pass is enough
        return _root(_sum_of_squares(x.to(wide), dims), 2)
    # Powers of two scale without rounding.
    peak = _dominant(abs(x.detach()), 2, dims)
    scale = choose(peak > 2.0**300, 2.0**-600, choose(peak < 2.0**-300, 2.0**600, peak.new_ones(())))
    return _root(_sum_of_squares(x * scale, dims), 2) / scale


def _sum_of_squares(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    return sum_over(copy_of(x * x.conj(), dtypes.float64) if x.dtype.is_complex else x * x, dims, keepdim=True)


def _root(total: Tensor, power: float) -> Tensor:
    return power_except_at(0 if power > 0 else math.inf, total, 1 / power)


def power_except_at(singular: float, base: Tensor, exponent: float) -> Tensor:
    """`base ** exponent`, but with derivatives of 0 where `base` is `singular`: 0 or inf."""
    limit = 0 if (singular == 0) == (exponent > 0) else math.inf
    return choose(base == singular, limit, choose(base == singular, 1, base) ** exponent)


@with_out
@with_numpy_names
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A norm of the matrices whose rows and columns are counted by the two dimensions in `dim`.

    `ord` is "fro", for the 2-norm of all elements; "nuc", for the sum of the singular values; or 1, inf or 2, for the
    largest column sum, row sum or singular value. Their negatives give the smallest.

    >>> matrix_norm(flow.tensor([[1.0, -2.0], [3.0, 4.0]]), 1)
    tensor(6.)
    """
    x = _converted(input, dtype)
    if x.ndim < 2 or not isinstance(dim, Sequence) or len(dim) != 2:
        raise error(RuntimeError, f"expected two dimensions of a matrix, but got dim={dim} of {list(x.shape)}.")
    rows, columns = (checked_dim(one, x.ndim) for one in dim)
    if rows == columns:
        raise error(RuntimeError, f"expected two different dimensions, but got {dim}.")
    if ord == "fro":
        return vector_norm(x, 2, (rows, columns), keepdim)
    if ord == "nuc" or ord in (2, -2):
        sizes = svdvals(x.movedim((rows, columns), (-2, -1)))
    elif ord in (1, -1, math.inf, -math.inf):
        sums = vector_norm(x, 1, rows if ord in (1, -1) else columns, keepdim=True)
        sizes = sums.movedim((rows, columns), (-2, -1)).flatten(-2)
    else:
        raise error(RuntimeError, f"`ord` must be 'fro', 'nuc', ±1, ±2 or ±inf, but got {ord!r}.")
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    elif not sizes.shape[-1]:
        raise error(IndexError, f"the norm of order {ord} needs elements, but the shape is {list(x.shape)}.")
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.unsqueeze(min(rows, columns)).unsqueeze(max(rows, columns)) if keepdim else result


@with_out
@with_numpy_names
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`vector_norm` along one dimension, or `matrix_norm` along two. With no `ord`, the 2-norm of all their elements.

    >>> norm(flow.tensor([[3.0, 4.0], [0.0, 1.0]]), dim=1)
    tensor([5., 1.])
    """
    ndim = tensor_argument(input).ndim
    if ord is None and dim is None:
        return vector_norm(input, 2, None, keepdim, dtype=dtype)
    dims = range(ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    if len(dims) not in (1, 2):
        raise error(RuntimeError, f"expected one or two dimensions, but got {list(dims)}. Use `vector_norm`.")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(input, ord, tuple(dims), keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, tuple(dims), keepdim, dtype=dtype)
