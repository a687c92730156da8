"""Running sums, products and extremes, and the product itself."""

from __future__ import annotations

from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32, autocast_float32_on_gpu
from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import check_inexact, widened
from fluvial.ops.arrays.arguments import along
from fluvial.ops.arrays.reductions import ValuesAndIndices
from fluvial.ops.creation import checked_dtype
from fluvial.ops.forms import op, short_op, with_numpy_names
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import picked
from fluvial.primitives.logic import choose
from fluvial.primitives.mutation import update
from fluvial.primitives.scans import (
    Scan,
    cumulative_product,
    cumulative_sum,
    log_cumulative_sum_exp,
    product,
    running_max,
    running_min,
)
from fluvial.primitives.sorting import check_ordered

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "logcumsumexp", "prod"]


def _accumulating(input: Tensor, dim: int, dtype: DType | None) -> tuple[Tensor, int, DType]:
    """The operand, with a dimension at least; `dim`, from the back; and the dtype of the result."""
    meta = tensor_argument(input)
    dtype = checked_dtype(dtype, meta.dtype if dtypes.is_inexact(meta.dtype) else dtypes.int64)
    x = widened(input.to(dtype)) if meta.ndim else widened(input.to(dtype)).unsqueeze(0)
    return x, checked_dim(dim, meta.ndim) - x.ndim, dtype


def _scan(primitive: Scan, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    x, dim, dtype = _accumulating(input, dim, dtype)
    result = primitive(x, attributes=(dim, False))
    return (result if input.ndim else result.squeeze(0)).to(dtype)


@short_op
@autocast_float32_on_gpu
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `dim`. Integers and booleans add up in int64.

    >>> cumsum(flow.tensor([True, False, True]), 0)
    tensor([1, 1, 2])
    """
    return _scan(cumulative_sum, input, dim, dtype)


@short_op
@autocast_float32_on_gpu
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`. Its derivatives are right with any number of zeros.

    >>> cumprod(flow.tensor([2.0, 3.0, 0.0]), 0)
    tensor([2., 6., 0.])
    """
    return _scan(cumulative_product, input, dim, dtype)


def _scan_in_place(primitive: Scan, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    if dtype not in (None, input.dtype):
        raise error(RuntimeError, f"the tensor is {input.dtype}, so `dtype` cannot be {dtype}. Leave it out.")
    return update(lambda x: _scan(primitive, x, dim, x.dtype), input)


@method
@with_numpy_names
def cumsum_(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """`cumsum`, in place."""
    return _scan_in_place(cumulative_sum, input, dim, dtype)


@method
@with_numpy_names
def cumprod_(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """`cumprod`, in place."""
    return _scan_in_place(cumulative_product, input, dim, dtype)


@op
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, without overflow.

    >>> logcumsumexp(flow.tensor([1000.0, 1000.0]), 0)
    tensor([1000.0000, 1000.6932])
    """
    check_inexact(tensor_argument(input).dtype)
    return _scan(log_cumulative_sum_exp, input, dim, None)


@fused
def _running_extreme(primitive: Scan, input: Tensor, dim: int) -> ValuesAndIndices:
    check_ordered(tensor_argument(input))
    x, dim = along(input, dim)
    values = widened(x.detach())
    leads = (values == primitive(values, attributes=(dim, False))) | (values != values)
    indices = running_max(choose(leads, indices_along(x, dim), 0), attributes=(dim, False))
    return ValuesAndIndices(picked(x, indices, dim).view(input.shape), indices.view(input.shape))


@op
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The largest element so far along `dim`, and its latest index.

    >>> cummax(flow.tensor([2, 1, 2, 3]), 0)
    ValuesAndIndices(values=tensor([2, 2, 2, 3]), indices=tensor([0, 0, 2, 3]))
    """
    return _running_extreme(running_max, input, dim)


@op
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The smallest element so far along `dim`, and its latest index.

    >>> cummin(flow.tensor([2, 3, 1]), 0).values
    tensor([2, 2, 1])
    """
    return _running_extreme(running_min, input, dim)


@op
@autocast_float32
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The product along `dim`, or of all elements. Its derivatives are right with any number of zeros.

    >>> flow.func.grad(prod)(flow.tensor([2.0, 0.0, 3.0]))
    tensor([0., 6., 0.])
    """
    ndim = tensor_argument(input).ndim
    x, back, dtype = _accumulating(input.flatten() if dim is None else input, 0 if dim is None else dim, dtype)
    result = product(x, attributes=((back,), bool(keepdim and ndim), x.dtype)).to(dtype)
    return result.view([1] * ndim) if keepdim and dim is None else result
