"""Reductions, and the softmax."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, overload

from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32_on_gpu
from fluvial.core.errors import error
from fluvial.core.meta import Meta, checked_dim
from fluvial.core.shortcuts import shortcut
from fluvial.core.tensor import Tensor, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import check_inexact, widened
from fluvial.ops.creation import checked_dtype
from fluvial.ops.forms import op, short_op, with_numpy_names
from fluvial.ops.maths.comparison import truth
from fluvial.ops.maths.elementwise import maximum, minimum
from fluvial.primitives.creation import copy_of, flat_indices, indices_along
from fluvial.primitives.logic import choose
from fluvial.primitives.reductions import Reduction, max_, mean_, min_, sum_

__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "log_softmax", "logsumexp", "max", "mean", "min",
    "nanmean", "nansum", "softmax", "std", "std_mean", "sum", "var", "var_mean",
]  # fmt: skip

Dims: TypeAlias = int | Sequence[int] | None


class ValuesAndIndices(NamedTuple):
    """The values that were found, and their positions along the dimension."""

    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    """The least and the greatest values."""

    min: Tensor
    max: Tensor


def reduced_dims(meta: Meta, dim: Dims) -> tuple[int, ...]:
    """The reduced dimensions, counted from the back. None, or none, means all."""
    ndim = meta.ndim
    if type(dim) is int and ndim:
        return (checked_dim(dim, ndim) - ndim,)
    if dim is None or (isinstance(dim, tuple | list) and not dim):
        return tuple(range(-ndim, 0))
    dims = sorted([checked_dim(one, ndim) - ndim for one in (dim if isinstance(dim, tuple | list) else [dim])])  # type: ignore[arg-type]
    if len(set(dims)) < len(dims):
        raise error(RuntimeError, f"a dimension appears more than once in {dim}.")
    return tuple(dims) if ndim else ()


def _count(input: Tensor, dim: Dims) -> int:
    return math.prod([input._meta.shape[one] for one in reduced_dims(input._meta, dim)])


@short_op
@autocast_float32_on_gpu
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The sum along `dim`. Integers and booleans add up in int64.

    >>> sum(flow.tensor([[True, True], [False, True]]), 1)
    tensor([2, 1])
    """
    meta = tensor_argument(input)
    dtype = checked_dtype(dtype, meta.dtype if dtypes.is_inexact(meta.dtype) else dtypes.int64)
    return sum_(input, attributes=(reduced_dims(meta, dim), bool(keepdim), dtype))


@short_op
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The mean along `dim`.

    >>> mean(flow.tensor([1.0, 2.0]))
    tensor(1.5000)
    """
    meta = tensor_argument(input)
    dims, dtype, count = reduced_dims(meta, dim), checked_dtype(dtype, meta.dtype), 1.0
    check_inexact(dtype)
    for each in dims:
        count *= meta.shape[each]
    return mean_(input, operand(count), attributes=(dims, bool(keepdim), dtype))


@op
@fused
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The `sum` of the elements that are not NaN.

    >>> nansum(flow.tensor([1.0, math.nan, 2.0]))
    tensor(3.)
    """
    if not dtypes.is_inexact(tensor_argument(input).dtype):
        return sum(input, dim, keepdim, dtype=dtype)
    return sum(choose(input != input, 0, input), dim, keepdim, dtype=input.dtype if dtype is None else dtype)


@op
@fused
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """The `mean` of the elements that are not NaN.

    >>> nanmean(flow.tensor([1.0, math.nan, 2.0]))
    tensor(1.5000)
    """
    check_inexact(tensor_argument(input).dtype)
    check_inexact(dtype := checked_dtype(dtype, input.dtype))
    return (nansum(input, dim, keepdim, dtype=dtypes.widened(dtype)) / sum(input == input, dim, keepdim)).to(dtype)


@op
@fused
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance along `dim`: the sum of squared deviations, over the count less `correction`, by default 1.

    >>> var(flow.tensor([1.0, 3.0]), correction=0)
    tensor(1.)
    """
    check_inexact(tensor_argument(input).dtype)
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = unbiased is None or unbiased
    elif unbiased is not None:
        raise error(TypeError, "got both `unbiased` and `correction`. Pass one.")
    x = widened(input)
    deviations = x - mean(x, dim, keepdim=True)
    deviations = abs(deviations) if x.dtype.is_complex else deviations
    freedom = builtins.max(_count(x, dim) - correction, 0)
    return (sum(deviations * deviations, dim, keepdim) / freedom).to(dtypes.real_part(input.dtype))


@op
@fused
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where it is 0, so is its gradient.

    >>> std(flow.tensor([1.0, 5.0]), correction=0)
    tensor(2.)
    """
    tensor_argument(input)
    variance = var(widened(input), dim, unbiased, keepdim, correction=correction)
    return choose(variance == 0, 0, choose(variance == 0, 1, variance).sqrt()).to(dtypes.real_part(input.dtype))


@with_numpy_names
@fused
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean` together.

    >>> var_mean(flow.tensor([1.0, 5.0]))
    (tensor(8.), tensor(3.))
    """
    spread = var(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


@with_numpy_names
@fused
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean` together.

    >>> std_mean(flow.tensor([1.0, 5.0]), correction=0)
    (tensor(2.), tensor(3.))
    """
    spread = std(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def _extreme(primitive: Reduction, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    meta = tensor_argument(input)
    if not _count(input, dim):
        kind = RuntimeError if dim is None or dim == () else IndexError
        raise error(kind, f"a tensor of shape {list(meta.shape)} has no elements along dim={dim} to choose from.")
    return primitive(input, attributes=(reduced_dims(meta, dim), bool(keepdim), meta.dtype))


@short_op
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest value along `dim`. Ties share the gradient.

    >>> amax(flow.tensor([[1, 5], [7, 2]]), 1)
    tensor([5, 7])
    """
    return _extreme(max_, input, dim, keepdim)


@short_op
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest value along `dim`. Ties share the gradient.

    >>> amin(flow.tensor([[1, 5], [7, 2]]), 1)
    tensor([1, 2])
    """
    return _extreme(min_, input, dim, keepdim)


@op
@fused
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """`amin` and `amax` together.

    >>> aminmax(flow.tensor([3, 1, 2]))
    MinAndMax(min=tensor(1), max=tensor(3))
    """
    dim = None if dim is None else checked_dim(dim, tensor_argument(input).ndim)
    return MinAndMax(_extreme(min_, input, dim, keepdim), _extreme(max_, input, dim, keepdim))


@fused
def _first_extreme(input: Tensor, dim: int | None, keepdim: bool, largest: bool) -> Tensor:
    tensor_argument(input)
    if not _count(input, dim):
        raise error(IndexError, f"a tensor of shape {list(input.shape)} has no elements along dim={dim}.")
    x = input.detach()
    is_extreme = (x == _extreme(max_ if largest else min_, x, dim, True)) | (x != x)
    indices = flat_indices(x) if dim is None else indices_along(x, checked_dim(dim, x.ndim))
    return amin(choose(is_extreme, indices, x.numel()), dim, keepdim)


@op
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest value, or of the first NaN.

    >>> argmax(flow.tensor([1, 5, 5]))
    tensor(1)
    """
    return _first_extreme(input, dim, keepdim, True)


@op
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest value, or of the first NaN.

    >>> argmin(flow.tensor([5, 1, 1]))
    tensor(1)
    """
    return _first_extreme(input, dim, keepdim, False)


def _max_or_min(primitive: Reduction, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    if isinstance(dim, Tensor) and other is None:
        dim, other = None, dim
    if other is not None:
        tensor_argument(input)
        if dim is not None or keepdim:
            raise error(TypeError, "expected either another tensor, or `dim` and `keepdim`.")
        return (maximum if primitive is max_ else minimum)(input, other)
    if dim is None:
        return (amax if primitive is max_ else amin)(input, None, keepdim)
    indices = _first_extreme(input, dim, keepdim, primitive is max_)
    return ValuesAndIndices(_values_at(input, dim, indices), indices)


@shortcut
def _values_at(input: Tensor, dim: int, indices: Tensor) -> Tensor:
    if indices.ndim == input.ndim:
        return input.gather(dim, indices)
    return input.gather(dim, indices.unsqueeze(dim)).squeeze(dim)


@overload
def max(input: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, other: Tensor, /) -> Tensor: ...
@overload
def max(input: Tensor, *, other: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; with `dim`, the largest along it and their indices; with a tensor, `maximum`.

    >>> max(flow.tensor([[1, 5], [7, 2]]), 1).indices
    tensor([1, 0])
    """
    return _max_or_min(max_, input, dim, keepdim, other)


@overload
def min(input: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, other: Tensor, /) -> Tensor: ...
@overload
def min(input: Tensor, *, other: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@op
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; with `dim`, the smallest along it and their indices; with a tensor, `minimum`.

    >>> min(flow.tensor([[1, 5], [7, 2]]))
    tensor(1)
    """
    return _max_or_min(min_, input, dim, keepdim, other)


def _logical(primitive: Reduction, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = () if isinstance(dim, tuple | list) and not dim else reduced_dims(tensor_argument(input), dim)
    result = primitive(truth(input), attributes=(dims, bool(keepdim), dtypes.bool))
    return result.to(dtypes.uint8) if input.dtype is dtypes.uint8 else result


@short_op
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element along `dim` is not zero.

    >>> any(flow.tensor([0, 2]))
    tensor(True)
    """
    return _logical(max_, input, dim, keepdim)


@short_op
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element along `dim` is zero.

    >>> all(flow.tensor([]))
    tensor(True)
    """
    return _logical(min_, input, dim, keepdim)


def peak_of(x: Tensor, dim: Dims) -> Tensor:
    """A shift that keeps `exp` from overflowing. It cancels in the result, so it needs no gradient."""
    return max_(x.detach(), attributes=(reduced_dims(x._meta, dim), True, x.dtype))


@op
@fused
@autocast_float32_on_gpu
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along `dim`, without overflow. Where all are -inf, the gradient is 0.

    >>> logsumexp(flow.tensor([1000.0, 1000.0]), 0)
    tensor(1000.6932)
    """
    input = input if dtypes.is_inexact(tensor_argument(input).dtype) else input * 1.0
    x = widened(input)
    peak = peak_of(copy_of(x, dtypes.real_part(x.dtype)) if x.dtype.is_complex else x, dim)
    peak = choose(abs(peak) == math.inf, 0, peak)
    total = sum((x - peak).exp(), dim, True)
    result = choose(total == 0, -math.inf, choose(total == 0, 1, total).log() + peak).to(input.dtype)
    return result if keepdim else result.squeeze(reduced_dims(x._meta, dim))


def _shifted(input: Tensor, dim: int, dtype: DType | None) -> tuple[Tensor, DType]:
    dtype = checked_dtype(dtype, tensor_argument(input).dtype)
    check_inexact(dtype)
    x = widened(input.to(dtype))
    return x - peak_of(x, checked_dim(dim, x.ndim)), dtype


@op
@fused
@autocast_float32_on_gpu
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Turn scores into probabilities along `dim`.

    >>> softmax(flow.tensor([1000.0, 1000.0]), 0)
    tensor([0.5000, 0.5000])
    """
    shifted, dtype = _shifted(input, dim, dtype)
    weights = shifted.exp()
    return (weights * (1 / sum(weights, dim, keepdim=True))).to(dtype).contiguous()


@op
@fused
@autocast_float32_on_gpu
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Turn scores into log-probabilities along `dim`. Large scores do not overflow:

    >>> log_softmax(flow.tensor([1000.0, 1000.0]), 0)
    tensor([-0.6931, -0.6931])
    """
    shifted, dtype = _shifted(input, dim, dtype)
    return (shifted - sum(shifted.exp(), dim, keepdim=True).log()).to(dtype).contiguous()
