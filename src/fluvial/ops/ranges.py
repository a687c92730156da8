"""Evenly spaced numbers."""

from __future__ import annotations

import math
import numbers
import warnings
from typing import Any, Unpack

from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.promotion import default_of, get_default_dtype
from fluvial.core.shortcuts import shortcut
from fluvial.core.tensor import Tensor, operand
from fluvial.ir import dtypes
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.creation import Options, made
from fluvial.ops.forms import with_out
from fluvial.primitives.creation import flat_indices

__all__ = ["arange", "linspace", "logspace", "range"]


@shortcut
@with_out
def arange(start: Any = None, end: Any = None, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    """Numbers from `start` up to, but not including, `end`. A lone argument is the end.

    >>> arange(1, 2.5, 0.5)
    tensor([1.0000, 1.5000, 2.0000])
    """
    bounds = (0, start, step) if end is None else (0 if start is None else start, end, step)
    start, end, step = map(_number, bounds)
    if not all(isinstance(bound, numbers.Real) for bound in (start, end, step)):
        raise error(TypeError, f"expected real numbers, but got {bounds}.")
    if options.get("dtype") is dtypes.int64 and all(map(math.isfinite, (start, end, step))):
        if step and not int(step):
            raise error(ValueError, f"a step of {step} is 0 in int64. Leave `dtype` out.")
        start, end, step = int(start), int(end), int(step)
    if not step or not all(map(math.isfinite, (start, end, step))) or (end - start) * step < 0:
        raise error(RuntimeError, f"a step of {step} never leads from {start} to {end}.")
    is_whole = all(isinstance(bound, numbers.Integral) for bound in (start, end, step))
    count = -((start - end) // step) if is_whole else math.ceil(min((end - start) / step, 2.0**63))

    def count_up(like: Tensor, dtype: DType) -> Tensor:
        if dtype is dtypes.bool:
            raise error(RuntimeError, "booleans cannot count. Compare a range of integers instead.")
        values = flat_indices(like) if is_whole else flat_indices(like).to(dtypes.float64)
        return (values if (start, step) == (0, 1) else values * step + start).to(dtype)

    return made(count_up, (int(count),), dtypes.int64 if is_whole else get_default_dtype(), options)


def _number(value: Any) -> Any:
    if isinstance(value, Tensor) and value.ndim:
        raise error(RuntimeError, f"expected a number or a 0-d tensor, but got a tensor of shape {list(value.shape)}.")
    operand(value)
    return value.item() if isinstance(value, Tensor) else value


@with_out
def range(start: Any, end: Any, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    """`arange`, but with `end` included, and in the default dtype. It is deprecated, as in PyTorch.

    >>> with warnings.catch_warnings(action="ignore"):
    ...     range(1, 3)
    tensor([1., 2., 3.])
    """
    warnings.warn("range is deprecated, since it includes `end`. Use `arange`.", stacklevel=3)
    start, end, step = map(_number, (start, end, step))
    count = len(arange(start, end, step, device="meta")) + ((end - start) / step).is_integer()
    options["dtype"] = options.get("dtype") or get_default_dtype()
    return arange(start, start + (count - 0.5) * step, step, **options)


def _spaced(start: Tensor | complex, end: Tensor | complex, steps: int, base: float | None, options: Options) -> Tensor:
    def space(like: Tensor, dtype: DType) -> Tensor:
        if dtype is dtypes.bool or (kind is Kind.COMPLEX and not dtype.is_complex):
            raise error(RuntimeError, f"{dtype} cannot hold the numbers from {first} to {last}. Leave `dtype` out.")
        is_whole = not dtypes.is_inexact(dtype)
        if is_whole and not math.isfinite(last - first):
            raise error(RuntimeError, f"{dtype} cannot hold the numbers from {first} to {last}. Leave `dtype` out.")
        low, high = (int(first), int(last)) if is_whole else (first, last)
        index, step = flat_indices(like).to(dtypes.float64), (high - low) / max(steps - 1, 1)
        values = (index * step + low).where(index < max(steps // 2, 1), high - (steps - 1 - index) * step)
        return (values if base is None else base**values).to(dtype)

    first, last = _number(start), _number(end)
    kind = Kind.COMPLEX if isinstance(first + last, complex) else Kind.FLOAT
    return made(space, checked_sizes([[steps]]), default_of(kind), options)


@with_out
def linspace(start: Tensor | complex, end: Tensor | complex, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced numbers, from `start` to `end` exactly.

    >>> linspace(0, 1, 3)
    tensor([0.0000, 0.5000, 1.0000])
    """
    return _spaced(start, end, steps, None, options)


@with_out
def logspace(
    start: Tensor | complex, end: Tensor | complex, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base ** linspace(start, end, steps)`.

    >>> logspace(0, 2, 3)
    tensor([  1.,  10., 100.])
    """
    return _spaced(start, end, steps, _number(base), options)
