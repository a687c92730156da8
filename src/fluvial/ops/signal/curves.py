"""The shapes of windows, and the factory that samples them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from fluvial.core.errors import error
from fluvial.core.promotion import get_default_dtype
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import integer
from fluvial.ops.creation import Options, made, ones_like, zeros_like
from fluvial.primitives.creation import flat_indices
from fluvial.primitives.special.bessel import bessel_i
from fluvial.primitives.transcendental import cos, exp, sqrt

# Takes each point's distance from the middle, and the distance from end to end.
Curve: TypeAlias = Callable[[Tensor, int], Tensor]
HANN, BLACKMAN = (0.5, 0.5), (0.42, 0.5, 0.08)


def sampled(curve: Curve, length: int, is_symmetric: bool, options: Options, fault: type[Exception]) -> Tensor:
    """A periodic window is a symmetric one that is a point longer, without that point."""
    length = integer(length, "the length")
    if length < 0:
        raise error(fault, f"the length cannot be negative, but got {length}.")
    span = max(length - 1, 0) if is_symmetric or length == 1 else length

    def sample(like: Tensor, dtype: DType) -> Tensor:
        if not dtypes.is_inexact(dtype):
            raise error(fault, f"a window needs a floating-point dtype, but got {dtype}.")
        return curve(flat_indices(like).to(dtypes.float64) - span / 2, span).to(dtype)

    return made(sample, (length,), get_default_dtype(), options)


def triangle(offset: Tensor, span: int) -> Tensor:
    return 1 - abs(offset) * 2 / (span or 1)


def cosines(weights: Sequence[float]) -> Curve:
    def curve(offset: Tensor, span: int) -> Tensor:
        if not span:
            return ones_like(offset)
        waves = (weight * cos(offset * (2 * math.pi * k / span)) for k, weight in enumerate(weights))
        return sum(waves, zeros_like(offset))

    return curve


def bessel(beta: float) -> Curve:
    def curve(offset: Tensor, span: int) -> Tensor:
        # I₀ itself overflows for a large beta, where the ratio does not.
        scaled_i0, peak = bessel_i(0, True), ones_like(offset) * abs(beta)
        height = peak * sqrt(1 - (offset * 2 / (span or 1)) ** 2)
        return scaled_i0(height) / scaled_i0(peak) * exp(height - peak)

    return curve
