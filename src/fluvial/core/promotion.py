"""PyTorch's rules for the dtype of a result."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fluvial.core.caches import forget_plans
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.ir import dtypes
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType

_default = dtypes.float32
_WIDE_UNSIGNED = dtypes.uint16, dtypes.uint32, dtypes.uint64


def get_default_dtype() -> DType:
    """The dtype of tensors made from Python floats.

    >>> get_default_dtype()
    fluvial.float32
    """
    return _default


def set_default_dtype(d: DType, /) -> None:
    """Change the dtype of tensors made from Python floats."""
    global _default
    if not isinstance(d, DType) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, but got {d!r}.")
    if d is not _default:
        _default = d
        forget_plans()


def complex_of(real: DType) -> DType:
    return dtypes.complex128 if real is dtypes.float64 else dtypes.complex64


def default_of(kind: Kind) -> DType:
    return (dtypes.bool, dtypes.int64, _default, complex_of(_default))[kind]


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype, of the higher kind, that holds both.

    >>> promote_types(dtypes.uint8, dtypes.int8)
    fluvial.int16
    """
    if type1 is type2:
        return type1
    low, high = sorted((type1, type2), key=lambda dtype: (dtype._kind, dtype.itemsize, dtype.is_signed))
    if high._kind <= Kind.INTEGER and (low in _WIDE_UNSIGNED or high in _WIDE_UNSIGNED):
        raise error(RuntimeError, f"{type1} and {type2} have no common dtype. Convert one with `to`.")
    if high.is_complex and low is dtypes.float64:
        return dtypes.complex128
    if low._kind == high._kind and low.itemsize == high.itemsize:
        return dtypes.float32 if low.is_floating_point else dtypes.int16
    return high


def common_dtype(metas: Sequence[Meta]) -> DType:
    """Tensors with dimensions decide; 0-d tensors, then Python numbers, count only if they are of a higher kind."""
    tiers = (
        [meta.dtype for meta in metas if meta.ndim],
        [meta.dtype for meta in metas if not meta.ndim and not meta.is_number],
        [default_of(meta.dtype._kind) for meta in metas if meta.is_number],
    )
    result, *weaker = (functools.reduce(promote_types, tier) for tier in tiers if tier)
    for dtype in weaker:
        if dtype._kind > result._kind:
            result = complex_of(result) if result.is_floating_point else dtype
    return result


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of dtype `from_` may be written into a tensor of dtype `to`.

    >>> can_cast(dtypes.float32, dtypes.int64)
    False
    """
    return from_._kind <= to._kind
