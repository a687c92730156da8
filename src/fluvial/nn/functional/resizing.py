"""Resizing images."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.kernels.filters import Filter
from fluvial.nn.functional.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from fluvial.nn.functional.windows import Ints, per_dimension
from fluvial.ops.arguments import check_floating
from fluvial.primitives.pooling import resample

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Factors: TypeAlias = float | Sequence[float]
# The modes that weigh neighbours by a curve: its name, and the number of spatial dimensions.
_SMOOTH_MODES = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
    "lanczos": ("lanczos", 2),
}
_MODES = "nearest", "nearest-exact", "area", *_SMOOTH_MODES


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after [batch, channels] to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" or "lanczos". The edges
    of the two images line up, or with `align_corners`, the centres of their corner pixels. `antialias` smooths an image
    as it shrinks. `recompute_scale_factor` spaces the outputs by the ratio of the sizes, not by `scale_factor`.

    >>> x = flow.tensor([[[0.0, 12.0]]])
    >>> interpolate(x, 4, mode="linear"), interpolate(x, 4, mode="linear", align_corners=True)
    (tensor([[[ 0.,  3.,  9., 12.]]]), tensor([[[ 0.,  4.,  8., 12.]]]))
    """
    spatial = tensor_argument(input).shape[2:]
    if (size is None) == (scale_factor is None):
        raise error(ValueError, f"expected either `size` or `scale_factor`, but got {size} and {scale_factor}.")
    if size is not None and recompute_scale_factor:
        raise error(ValueError, "recompute_scale_factor has no meaning with a `size`. Leave it out.")
    given = _for_each(scale_factor if size is None else size, input)
    _check_mode(input, mode, align_corners, antialias)
    factors = [None] * len(spatial) if size is not None or recompute_scale_factor else given
    sizes = per_dimension("size", list(map(_scaled, spatial, given)) if size is None else given, len(spatial), 0)
    if mode == "area":
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[len(spatial) - 1](input, sizes)
    if 0 in input.shape[1:] or 0 in sizes:
        raise error(RuntimeError, f"only the batch may be empty, but got {list(input.shape)} and a size of {sizes}.")
    curve = _SMOOTH_MODES[mode][0] if mode in _SMOOTH_MODES else mode
    filters = tuple(
        _filter(curve, *each, bool(align_corners), bool(antialias)) for each in zip(spatial, sizes, factors)
    )
    if input.dtype is dtypes.uint8:
        return _resized_bytes(input, filters)
    check_floating(input)
    if not antialias:
        return resample(input, attributes=(filters,))
    for dim in range(-len(filters), 0):  # wide filters cost less one after another
        input = _resized_along(input, dim, filters[dim])
    return input


def _for_each(given: Any, input: Tensor) -> list[Any]:
    if not isinstance(given, tuple | list):
        return [given] * (input.ndim - 2)
    if len(given) != input.ndim - 2:
        raise error(
            ValueError, f"expected a number for each spatial dimension of {list(input.shape)}, but got {given}."
        )
    return list(given)


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode in _MODES and mode not in _SMOOTH_MODES and align_corners is not None:
        raise error(ValueError, f"align_corners is for the modes {list(_SMOOTH_MODES)}, not {mode!r}. Leave it out.")
    if antialias and (mode not in ("bilinear", "bicubic", "lanczos") or input.ndim != 4):
        raise error(ValueError, f"antialias needs a smooth 2-d mode, but got {mode!r} for {list(input.shape)}.")
    if mode not in _MODES:
        raise error(NotImplementedError, f"`mode` must be one of {list(_MODES)}, but got {mode!r}.")
    ndims = [2 + _SMOOTH_MODES[mode][1]] if mode in _SMOOTH_MODES else [3, 4, 5]
    if input.ndim not in ndims:
        expected = " or ".join(map(str, ndims))
        raise error(NotImplementedError, f"mode {mode!r} needs {expected} dimensions, but got {list(input.shape)}.")
    if mode == "lanczos" and (align_corners or not antialias):
        raise error(ValueError, "mode 'lanczos' needs antialias=True, and cannot align corners.")


def _scaled(length: int, factor: Any) -> int:
    if not isinstance(factor, numbers.Real | Tensor):
        raise error(TypeError, f"`scale_factor` must be real numbers, but got {factor!r}.")
    if not math.isfinite(scaled := length * float(factor)):
        raise error(RuntimeError, f"`scale_factor` must be finite, but got {factor}.")
    return int(scaled)


def _filter(curve: str, inputs: int, outputs: int, factor: float | None, aligned: bool, antialias: bool) -> Filter:
    if inputs == outputs and (curve == "linear" or antialias or factor is None):
        return Filter("nearest", inputs, outputs)
    if aligned:
        step = (inputs - 1) / (outputs - 1) if outputs > 1 else 0.0
    else:
        step = inputs / outputs if factor is None else 1 / float(factor)
    return Filter(curve, inputs, outputs, step, aligned, antialias)


def _resized_along(x: Tensor, dim: int, filter: Filter) -> Tensor:
    filters = [Filter("nearest", length, length) for length in x.shape[2:]]
    filters[dim] = filter
    return resample(x, attributes=(tuple(filters),))


def _resized_bytes(x: Tensor, filters: tuple[Filter, ...]) -> Tensor:
    """As image libraries do it: by 16-bit weights, from the last dimension to the first, rounding after each."""
    if all(filter.mode.startswith("nearest") for filter in filters):
        return resample(x.float(), attributes=(filters,)).to(dtypes.uint8)
    for dim, filter in reversed(list(enumerate(filters))):
        if filter.inputs != filter.outputs:
            exact = _resized_along(x.double(), dim, filter._replace(is_fixed_point=True))
            x = (exact + 0.5).clamp(0, 255).to(dtypes.uint8)
    return x


def _warn_of_old_name(name: str) -> None:
    warnings.warn(f"{name} is deprecated. Use nn.functional.interpolate.", stacklevel=3)


def upsample(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An old name of `interpolate`, which warns."""
    _warn_of_old_name("upsample")
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Ints | None = None, scale_factor: Factors | None = None) -> Tensor:
    """An old name of `interpolate` with `mode="nearest"`, which warns."""
    _warn_of_old_name("upsample_nearest")
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Ints | None = None, scale_factor: Factors | None = None) -> Tensor:
    """An old name of `interpolate` with `mode="bilinear"` and `align_corners=True`, which warns."""
    _warn_of_old_name("upsample_bilinear")
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
