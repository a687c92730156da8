"""Differences, slopes and areas of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import integer, integers, real_number
from fluvial.ops.arrays.shapes import cat
from fluvial.ops.forms import op, synonym, with_numpy_names

__all__ = ["cumulative_trapezoid", "diff", "gradient", "trapezoid", "trapz"]


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The left and the right element of each pair."""
    count = max(x.shape[dim] - 1, 0)
    return x.narrow(dim, 0, count), x.narrow(dim, x.shape[dim] - count, count)


def _steps(x: Tensor, dim: int) -> Tensor:
    left, right = _neighbours(x, dim)
    return right ^ left if x.dtype is dtypes.bool else right - left


@op
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it along `dim`, `n` times over.

    >>> diff(flow.tensor([1, 4, 9]), prepend=flow.tensor([0]))
    tensor([1, 3, 5])
    """
    shape, n = tensor_argument(input).shape, integer(n, "n")
    if not shape or n < 0:
        raise error(RuntimeError, f"expected a dimension, and an `n` that is not negative, but got {shape} and {n}.")
    dim, parts = checked_dim(dim, len(shape)), [part for part in (prepend, input, append) if part is not None]
    if any(tensor_argument(part).ndim != len(shape) for part in parts):
        raise error(RuntimeError, f"`prepend` and `append` need {len(shape)} dimensions, as `input` has.")
    if not n:
        return input.clone()
    result = cat(parts, dim) if len(parts) > 1 else input
    for _ in range(min(n, result.shape[dim] or 1)):
        result = _steps(result, dim)
    return result


def _slopes(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last dimension. Each is that of the parabola through a point and its neighbours."""
    is_even = not operand(spacing).ndim
    if not is_even and spacing.shape != f.shape[-1:]:
        raise error(RuntimeError, f"expected {f.shape[-1]} coordinates, but got a tensor of {list(spacing.shape)}.")
    widths = spacing if is_even else _steps(spacing, -1)
    chords = _steps(f, -1) / widths
    before, after = _neighbours(chords, -1)
    # How far each inner point lies along the way from its left neighbour to its right one.
    share = 0.5 if is_even else widths[:-1] / (widths[:-1] + widths[1:])
    inner = (f[..., 2:] - f[..., :-2]) / (2 * widths) if is_even else before + share * (after - before)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return cat([first, inner, last], -1)


@with_numpy_names
def gradient(
    input: Tensor, *, spacing: Any = None, dim: int | Sequence[int] | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimate the slope along each dimension in `dim`, by central differences and one-sided ones at the edges.

    `spacing` is the distance between samples, or lists for each dimension a distance or a vector of coordinates.

    >>> gradient(flow.tensor([0.0, 1.0, 4.0]), edge_order=2)
    (tensor([0., 2., 4.]),)
    """
    meta = tensor_argument(input)
    dims = range(meta.ndim) if dim is None else [checked_dim(one, meta.ndim) for one in integers(dim, "dim")]
    spacings = spacing if isinstance(spacing, tuple | list) else [1 if spacing is None else spacing] * len(dims)
    if len(set(dims)) < len(dims) or len(spacings) != len(dims):
        raise error(RuntimeError, f"expected a spacing for each dimension, once, but got {len(spacings)} for {dims}.")
    if integer(edge_order, "edge_order") not in (1, 2):
        raise error(RuntimeError, f"`edge_order` must be 1 or 2, but got {edge_order}.")
    if any(input.size(one) <= edge_order for one in dims):
        raise error(RuntimeError, f"each dimension needs {edge_order + 1} samples, but got {list(meta.shape)}.")
    if meta.dtype in (dtypes.uint8, dtypes.bool):
        raise error(RuntimeError, f"{meta.dtype} has no negative differences. Convert it with `float()`.")
    return tuple(
        _slopes(input.movedim(one, -1), step, edge_order).movedim(-1, one).contiguous()
        for one, step in zip(dims, spacings)
    )


def _unwrapping(x: Tensor) -> Tensor:
    """Integers as int64, in which their sums and differences do not wrap around."""
    return x if dtypes.is_inexact(x.dtype) else x.long()


def _trapezoids(y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> tuple[Tensor, int]:
    """The area between each two neighbours, and `dim` counted from the back."""
    dim = checked_dim(dim, tensor_argument(y).ndim) - y.ndim
    length = y.size(dim)
    if x is not None and dx is not None:
        raise error(TypeError, "got both `x` and `dx`. Pass one.")
    if any(given is not None and tensor_argument(given).dtype is dtypes.bool for given in (y, x)):
        raise error(RuntimeError, "booleans are not supported. Convert them with `float()`.")
    left, right = _neighbours(_unwrapping(y), dim)
    if x is None:
        return (left + right) * (real_number(1 if dx is None else dx, "dx") / 2), dim
    if x.ndim == 1 and length and len(x) != length:
        raise error(RuntimeError, f"there are {length} samples, but {len(x)} points in `x`.")
    x = x.view(len(x), *[1] * (-1 - dim)) if x.ndim == 1 else x.view((1,) * (y.ndim - x.ndim) + x.shape)
    return (left + right) * _steps(_unwrapping(x if length else x.narrow(dim, 0, 0)), dim) / 2, dim


@with_numpy_names
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The area under straight lines between the samples along `dim`. They lie at `x`, or `dx` apart, by default 1.

    >>> trapezoid(flow.tensor([0.0, 2.0, 2.0]))
    tensor(3.)
    """
    areas, dim = _trapezoids(y, x, dx, dim)
    return areas.sum(dim)


trapz = synonym(trapezoid, "trapz")


@with_numpy_names
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The `trapezoid` up to each sample after the first.

    >>> cumulative_trapezoid(flow.tensor([0.0, 2.0, 2.0]))
    tensor([1., 3.])
    """
    areas, dim = _trapezoids(y, x, dx, dim)
    return areas.cumsum(dim)
