"""Reading images at any coordinates, as spatial transformers and optical flow do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops import cat, where
from fluvial.ops.arguments import check_floating, widened
from fluvial.ops.creation import shaped_like
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import gather

__all__ = ["affine_grid", "grid_sample"]

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
_PADDING_MODES = "zeros", "border", "reflection"
_CUBIC_SLOPE = -0.75
_CHANNELS_OF_A_ROW = 8  # from so many channels on, it pays to fetch a pixel's channels together


class _Neighbours(NamedTuple):
    """The pixels around each point, as [batch, neighbours, points]."""

    pixel: Tensor
    is_inside: Tensor
    weight: Tensor


def _confined(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Bring positions within an image, unless it is padded with zeros. At and past the border they are constant."""
    if padding_mode == "zeros":
        return position
    edge, span = (0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection" and span:
        folded = (position - edge).abs() % (2 * span)
        position = where(folded > span, 2 * span - folded, folded) + edge
    return where(position > 0, where(position < size - 1, position, size - 1), 0)


def _along(position: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool) -> _Neighbours:
    """The neighbours in one dimension."""
    if mode != "bicubic":
        position = _confined(position, size, padding_mode, align_corners)
    if mode == "nearest":
        pixel = position.round()
        weight = where(pixel.isfinite(), pixel, 0) * 0 + 1  # ones, which keep the grid in the graph
    else:
        offset = indices_along(shaped_like(position, (_TAPS[mode], 1)), 0) + (1 - _TAPS[mode] // 2)
        pixel = position.detach().floor() + offset
        distance = where(offset > 0, pixel - position, position - pixel)
        weight = 1 - distance
        if mode == "bicubic":
            near = ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1
            far = (((distance - 5) * distance + 8) * distance - 4) * _CUBIC_SLOPE
            weight = where((offset == 0) | (offset == 1), near, far)
            pixel = _confined(pixel, size, padding_mode, align_corners)
    is_inside = (pixel >= 0) & (pixel < size)
    return _Neighbours(where(is_inside, pixel.detach(), 0).long(), is_inside, weight)


def _crossed(outer: _Neighbours, inner: _Neighbours, inner_size: int) -> _Neighbours:
    a, b = _Neighbours(*(part.unsqueeze(2) for part in outer)), _Neighbours(*(part.unsqueeze(1) for part in inner))
    pairs = a.pixel * inner_size + b.pixel, a.is_inside & b.is_inside, a.weight * b.weight
    return _Neighbours(*(part.flatten(1, 2) for part in pairs))


def _blended(pixels: Tensor, neighbours: _Neighbours) -> Tensor:
    """From [batch, channels, pixels] to [batch, channels, points]. Neighbours outside read an extra pixel of zeros."""
    (batch, channels, count), (_, taps, points) = pixels.shape, neighbours.pixel.shape
    index = where(neighbours.is_inside, neighbours.pixel, count).flatten(1)
    if channels < _CHANNELS_OF_A_ROW:
        table = cat([pixels, pixels.new_zeros(batch, channels, 1)], 2)
        values = gather(table, index.unsqueeze(1).expand(-1, channels, -1), attributes=(-1, IndexError))
        return (values.unflatten(2, (taps, points)) * neighbours.weight.unsqueeze(1)).sum(2)
    table = cat([pixels.mT, pixels.new_zeros(batch, 1, channels)], 1)
    values = gather(table, index.unsqueeze(2).expand(-1, -1, channels), attributes=(-2, IndexError))
    return (values.unflatten(1, (taps, points)) * neighbours.weight.unsqueeze(3)).sum(1).mT


def interpolated(
    input: Tensor,
    positions: Sequence[Tensor],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """[batch, channels, points], from `positions` in pixels, of which each dimension has its [batch, 1, points]."""
    neighbours, *inner = (_along(*each, mode, padding_mode, align_corners) for each in zip(positions, input.shape[2:]))
    for along, size in zip(inner, input.shape[3:]):
        neighbours = _crossed(neighbours, along, size)
    return _blended(widened(input).flatten(2), neighbours)


@autocast_float32
@fused
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read a batch of images at the points of `grid`, [batch, height, width, 2]; or of volumes, likewise.

    A point is (x, y) or (x, y, z), from -1 to 1 between the image's edges, or with `align_corners`, between the centres
    of its corner pixels. `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` "zeros", "border" or
    "reflection".

    >>> grid_sample(flow.tensor([[[[2.0, 4.0]]]]), flow.tensor([[[[0.0, 0.0], [1.0, 0.0]]]]))
    tensor([[[[3., 2.]]]])
    """
    if mode not in tuple(_TAPS) or padding_mode not in _PADDING_MODES:
        raise error(
            ValueError,
            f"`mode` must be one of {list(_TAPS)} and `padding_mode` one of {list(_PADDING_MODES)}, but got {mode!r}"
            f" and {padding_mode!r}.",
        )
    shape, points = tensor_argument(input).shape, tensor_argument(grid).shape
    spatial, ndims = shape[2:], (4,) if mode == "bicubic" else (4, 5)
    if len(shape) not in ndims or 0 in spatial:
        expected = " or ".join(map(str, ndims))
        raise error(RuntimeError, f"mode {mode!r} needs {expected} dimensions and some pixels, but got {list(shape)}.")
    if len(points) != len(shape) or (points[0], points[-1]) != (shape[0], len(spatial)):
        expected = f"[{shape[0]}, {'*, ' * len(spatial)}{len(spatial)}]"
        raise error(RuntimeError, f"for an input of {list(shape)}, `grid` must be {expected}, but is {list(points)}.")
    check_floating(input)
    if grid.dtype is not input.dtype:
        raise error(RuntimeError, f"`input` is {input.dtype}, but `grid` is {grid.dtype}. Convert one with `to`.")
    coordinates = widened(grid).flatten(1, -2).mT.split(1, 1)[::-1]
    positions = [
        (coordinate + 1) * ((size - 1) / 2) if align_corners else (coordinate + 1) * (size / 2) - 0.5
        for coordinate, size in zip(coordinates, spatial)
    ]
    result = interpolated(input, positions, mode, padding_mode, bool(align_corners))
    return result.to(input.dtype).contiguous().view(*shape[:2], *points[1:-1])


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The `grid_sample` grid that maps each pixel of a result of `size` by its matrix in `theta`.

    `theta` is [batch, 2, 3] for images, and [batch, 3, 4] for volumes.

    >>> affine_grid(flow.eye(2, 3).unsqueeze(0), [1, 1, 1, 2]).tolist()
    [[[[-0.5, 0.0], [0.5, 0.0]]]]
    """
    shape, rank = tensor_argument(theta).shape, len(sizes := checked_sizes([size])) - 2
    if not theta.dtype.is_floating_point:
        raise error(ValueError, f"`theta` must be floating point, but is {theta.dtype}. Convert it with `float()`.")
    if rank not in (2, 3):
        raise error(NotImplementedError, f"`size` must be that of a batch of images or volumes, but got {list(sizes)}.")
    if shape[1:] != (rank, rank + 1) or min(sizes) < 1:
        raise error(
            ValueError,
            f"expected matrices of [batch, {rank}, {rank + 1}] and positive sizes, but got {list(shape)} and {size}.",
        )
    if shape[0] != sizes[0] or math.prod(sizes[2:]) > 2**60:
        raise error(
            RuntimeError, f"a size of {list(sizes)} is too large, or is not a batch of {shape[0]} as `theta` is."
        )
    *columns, grid = widened(theta).view(shape[0], *[1] * rank, rank, rank + 1).unbind(-1)
    for back, (column, length) in enumerate(zip(columns, sizes[::-1]), 1):
        number = indices_along(shaped_like(theta, (length, *[1] * back)), 0).to(column.dtype)
        grid = grid + column * ((2 * number - (length - 1)) / (max(length - 1, 1) if align_corners else length))
    return grid.to(theta.dtype).contiguous()
