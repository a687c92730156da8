"""Which frequency each element of a spectrum stands for, and their order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Unpack

from fluvial.core.errors import error
from fluvial.core.promotion import get_default_dtype
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops.arguments import integer, integers, real_number
from fluvial.ops.creation import Options, made
from fluvial.ops.fft.transforms import dims_from_back
from fluvial.ops.forms import with_numpy_names, with_out
from fluvial.primitives.creation import flat_indices
from fluvial.primitives.joining import concatenate
from fluvial.primitives.logic import choose

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def _frequencies(n: int, d: float, options: Options, is_half: bool) -> Tensor:
    n, d = integer(n, "n"), real_number(d, "d")
    if n < 0:
        raise error(RuntimeError, f"the number of points cannot be negative, but got {n}.")

    def count(like: Tensor, dtype: DType) -> Tensor:
        if not dtypes.is_inexact(dtype):
            raise error(RuntimeError, f"frequencies need a floating-point or complex dtype, but got {dtype}.")
        index = flat_indices(like)
        cycles = index if is_half else choose(index < (n + 1) // 2, index, index - n)
        return (cycles.to(dtypes.float64) * (1 / (n * d) if n * d else math.inf)).to(dtype)

    return made(count, (n // 2 + 1 if is_half else n,), get_default_dtype(), options)


@with_out
def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequencies of `fft`'s result, for `n` points that are `d` apart.

    >>> fftfreq(4)
    tensor([ 0.0000,  0.2500, -0.5000, -0.2500])
    """
    return _frequencies(n, d, options, is_half=False)


@with_out
def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequencies of `rfft`'s result, for `n` points that are `d` apart.

    >>> rfftfreq(4)
    tensor([0.0000, 0.2500, 0.5000])
    """
    return _frequencies(n, d, options, is_half=True)


def _rolled_by_half(input: Tensor, dim: int | Sequence[int] | None, rounds_up: bool) -> Tensor:
    ndim = tensor_argument(input).ndim
    dims = range(-ndim, 0) if dim is None else dims_from_back(input, integers(dim, "dim"))
    if not dims:
        raise error(RuntimeError, "there is no dimension to shift. Name at least one.")
    for one in dims:
        moved = (input.shape[one] + rounds_up) // 2
        front, back = input.split([input.shape[one] - moved, moved], one)
        input = concatenate(back, front, attributes=(one,))
    return input


@with_numpy_names
def fftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """Put a spectrum in order of frequency, with 0 at its centre.

    >>> fftshift(flow.tensor([0, 1, -1]))
    tensor([-1,  0,  1])
    """
    return _rolled_by_half(input, dim, rounds_up=False)


@with_numpy_names
def ifftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of `fftshift`.

    >>> ifftshift(flow.tensor([-1, 0, 1]))
    tensor([ 0,  1, -1])
    """
    return _rolled_by_half(input, dim, rounds_up=True)
