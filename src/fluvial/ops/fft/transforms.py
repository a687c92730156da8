"""Discrete Fourier transforms. Each of the six kinds comes for one dimension, for two, and for any number."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error, published
from fluvial.core.meta import checked_dim
from fluvial.core.promotion import complex_of, get_default_dtype
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import integer, integers
from fluvial.ops.forms import with_numpy_names, with_out
from fluvial.ops.maths.elementwise import conj
from fluvial.primitives import fourier
from fluvial.primitives.joining import embed

__all__ = [
    "fft", "fft2", "fftn", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn", "ihfft", "ihfft2", "ihfftn", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftn",
]  # fmt: skip

Sizes = Sequence[int] | None
# The power of the number of points by which the forward transform divides. The inverse divides by the rest.
_FORWARD_SCALING = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
_ARGUMENTS = """`{}` pads or trims the signal first. `norm` names the direction that divides by the number of points:
"backward", which is the default, or "forward"; with "ortho", both divide by its square root."""


class Real(enum.Enum):
    """Which side of a transform is real. The other then holds half of its last dimension."""

    NEITHER = enum.auto()
    INPUT = enum.auto()
    RESULT = enum.auto()


class Direction(NamedTuple):
    real: Real
    is_inverse: bool


def _promoted(input: Tensor, real: Real) -> Tensor:
    dtype = input.dtype if dtypes.is_inexact(input.dtype) else get_default_dtype()
    if dtypes.widened(dtype) is not dtype:
        raise error(RuntimeError, f"{dtype} is not supported. Convert the tensor with `float()`.")
    if real is Real.INPUT and dtype.is_complex:
        raise error(RuntimeError, f"expected a real tensor, but got {dtype}. Use the transform for complex ones.")
    return input.to(dtype if real is Real.INPUT or dtype.is_complex else complex_of(dtype))


def _resized(x: Tensor, dim: int, size: int) -> Tensor:
    if size > x.shape[dim]:
        return embed(x, attributes=(dim, 0, 1, size))
    return x if size == x.shape[dim] else x.narrow(dim, 0, size)


def _transform(direction: Direction, input: Tensor, sizes: list[int | None], dims: list[int], norm: Any) -> Tensor:
    """`dims` count from the back, and a size of None is the default one."""
    real, is_inverse = direction
    if not isinstance(norm, str | None):
        raise error(TypeError, f"`norm` must be a string or None, but got {norm!r}.")
    if norm not in _FORWARD_SCALING:
        raise error(RuntimeError, f"`norm` must be 'backward', 'forward' or 'ortho', but got {norm!r}.")
    x = _promoted(input, real)
    if not dims:
        if real is not Real.NEITHER:
            raise error(RuntimeError, "at least one dimension must be transformed, but `dim` names none.")
        return x.clone()
    points = [x.shape[dim] if size is None else size for size, dim in zip(sizes, dims)]
    if real is Real.RESULT and sizes[-1] is None:
        points[-1] = 2 * (points[-1] - 1)
    if min(points) < 1:
        raise error(RuntimeError, f"a signal needs at least one point in each dimension, but has {points}.")
    for dim, count in zip(dims, points):
        x = _resized(x, dim, count // 2 + 1 if real is Real.RESULT and dim == dims[-1] else count)

    attributes = tuple(dims), 1 - _FORWARD_SCALING[norm] if is_inverse else _FORWARD_SCALING[norm]
    if real is Real.NEITHER:
        return (fourier.ifft if is_inverse else fourier.fft)(x, attributes=attributes)
    # Conjugating the complex side turns a transform into its opposite.
    if real is Real.INPUT:
        half = fourier.rfft(x, attributes=attributes)
        return conj(half) if is_inverse else half
    return fourier.irfft(x if is_inverse else conj(x), attributes=(*attributes, points[-1]))


def dims_from_back(input: Tensor, dims: Sequence[int]) -> list[int]:
    if dims and not input.ndim:
        raise error(IndexError, f"dimension {dims[0]} was named, but the tensor has no dimensions.")
    return [checked_dim(dim, input.ndim) - input.ndim for dim in dims]


def _over_several(direction: Direction, input: Tensor, s: Sizes, dim: Sizes, norm: str | None) -> Tensor:
    ndim = tensor_argument(input).ndim
    sizes = None if s is None else integers(s, "s")
    if sizes is not None and len(sizes) > ndim and dim is None:
        raise error(RuntimeError, f"`s` has {len(sizes)} sizes, but the tensor has only {ndim} dimensions.")
    every = range(-ndim if sizes is None else -len(sizes), 0)
    dims = list(every) if dim is None else dims_from_back(input, integers(dim, "dim"))
    if len(set(dims)) < len(dims):
        raise error(RuntimeError, f"a dimension appears more than once in {dim}.")
    if sizes is not None and len(sizes) != len(dims):
        raise error(RuntimeError, f"`s` and `dim` must be equally long, but are {s} and {dim}.")
    return _transform(direction, input, [None if n == -1 else n for n in sizes or [-1] * len(dims)], dims, norm)


def _kind(name: str, direction: Direction, meaning: str, given: str, result: str) -> list[Callable[..., Tensor]]:
    def in_one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        tensor_argument(input)
        size = None if n is None else integer(n, "n")
        return _transform(direction, input, [size], dims_from_back(input, [integer(dim, "dim")]), norm)

    def in_two(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Tensor:
        return _over_several(direction, input, s, dim, norm)

    def in_any(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Tensor:
        return _over_several(direction, input, s, dim, norm)

    def finished(function: Callable[..., Tensor], suffix: str, extent: str) -> Callable[..., Tensor]:
        before, after = ("[[", "]]") if suffix else ("[", "]")
        example = f">>> flow.fft.{name}{suffix}(flow.tensor({before}{given}{after}))\ntensor({before}{result}{after})\n"
        published(function, name + suffix)
        function.__doc__ = f"{meaning}, over {extent}.\n\n{_ARGUMENTS.format('s' if suffix else 'n')}\n\n{example}"
        return with_out(with_numpy_names(autocast_float32(function)))

    return [
        finished(in_one, "", "one dimension"),
        finished(in_two, "2", "two dimensions"),
        finished(in_any, "n", "all dimensions, or those named"),
    ]


fft, fft2, fftn = _kind("fft", Direction(Real.NEITHER, False), "The Fourier transform", "3, 1j", "3.+1.j, 3.-1.j")
ifft, ifft2, ifftn = _kind("ifft", Direction(Real.NEITHER, True), "The inverse of `fft`", "4, 2j", "2.+1.j, 2.-1.j")
rfft, rfft2, rfftn = _kind(
    "rfft", Direction(Real.INPUT, False), "Half of the spectrum of a real signal", "3, 1", "4.+0.j, 2.+0.j"
)
irfft, irfft2, irfftn = _kind("irfft", Direction(Real.RESULT, True), "The inverse of `rfft`", "4, 2", "3., 1.")
hfft, hfft2, hfftn = _kind(
    "hfft", Direction(Real.RESULT, False), "The real spectrum of a Hermitian signal, from half of it", "3, 1", "4., 2."
)
ihfft, ihfft2, ihfftn = _kind("ihfft", Direction(Real.INPUT, True), "The inverse of `hfft`", "4, 2", "3.-0.j, 1.-0.j")
