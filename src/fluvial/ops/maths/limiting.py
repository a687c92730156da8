"""Holding elements within bounds, and steps."""

from __future__ import annotations

import math

from fluvial.core.errors import error
from fluvial.core.shortcuts import shortcut
from fluvial.core.tensor import Tensor, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.forms import op, pointwise, synonym
from fluvial.ops.maths.comparison import ge, le
from fluvial.primitives import arithmetic
from fluvial.primitives.logic import choose
from fluvial.primitives.matmul import check_same_dtype
from fluvial.primitives.methods.conversion import checked_fill

__all__ = ["clamp", "clamp_max", "clamp_min", "clip", "fmax", "fmin", "heaviside"]


@pointwise()
@shortcut
def clamp(input: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    """Limit each element to [min, max]. An element that lies on a bound keeps its gradient.

    >>> clamp(flow.arange(4), 1, 2)
    tensor([1, 1, 2, 2])
    """
    tensor_argument(input)
    if min is None and max is None:
        raise error(RuntimeError, "at least one of `min` and `max` must be given.")
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if input._meta.dtype.is_floating_point and type(low) in (int, float) and type(high) in (int, float):
        return arithmetic.clamp(input, operand(low), operand(high))
    if min is not None:
        input = _limited(input, ge(input, min), min)
    return input if max is None else _limited(input, le(input, max), max)


def _limited(input: Tensor, is_within: Tensor, bound: Tensor | float) -> Tensor:
    if type(bound) is int and not dtypes.is_inexact(input.dtype):
        checked_fill(bound, input.dtype)
    return choose(is_within | (input != input), input, bound)


clip = synonym(clamp, "clip")


@pointwise()
def clamp_min(input: Tensor, min: Tensor | float) -> Tensor:
    """`clamp(input, min=min)`.

    >>> clamp_min(flow.arange(3), 1)
    tensor([1, 1, 2])
    """
    return clamp(input, min=min)


@pointwise()
def clamp_max(input: Tensor, max: Tensor | float) -> Tensor:
    """`clamp(input, max=max)`.

    >>> clamp_max(flow.arange(3), 1)
    tensor([0, 1, 1])
    """
    return clamp(input, max=max)


@op
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, ignoring a NaN. At a tie, `input` gets the gradient.

    >>> fmax(flow.tensor([math.nan, 5.0]), flow.tensor(2.0))
    tensor([2., 5.])
    """
    tensor_argument(other)
    return choose(ge(input, other) | (other != other), input, other)


@op
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, ignoring a NaN. At a tie, `input` gets the gradient.

    >>> fmin(flow.tensor([math.nan, 1.0]), flow.tensor(2.0))
    tensor([2., 1.])
    """
    tensor_argument(other)
    return choose(le(input, other) | (other != other), input, other)


@pointwise()
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """1 where `input` is positive, `values` where it is 0, and 0 elsewhere.

    >>> heaviside(flow.tensor([-1.0, 0.0, 2.0]), flow.tensor(0.5))
    tensor([0.0000, 0.5000, 1.0000])
    """
    check_same_dtype(tensor_argument(input), tensor_argument(values))
    return choose(input == 0, values, (input > 0).to(input.dtype))
