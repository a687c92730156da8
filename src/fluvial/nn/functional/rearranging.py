"""Moving values between an image's pixels and its channels."""

from __future__ import annotations

import math

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir.window import Window
from fluvial.nn.functional import windows
from fluvial.nn.functional.padding import pad
from fluvial.nn.functional.windows import Ints, as_batch, per_dimension, positive_integer, window_of
from fluvial.ops.creation import shaped_like
from fluvial.primitives.creation import CONTIGUOUS, copy_of, positions
from fluvial.primitives.indexing import gather, scattered
from fluvial.primitives.methods.conversion import formatted_like

__all__ = ["channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def _tap_indices(like: Tensor, size: tuple[int, ...], window: Window) -> Tensor:
    """[taps, windows]: the pixel that each reads, in the flattened image once it is padded."""
    row = size[1] + 2 * window.padding[1]
    weights = window.dilation[0] * row, window.dilation[1], window.stride[0] * row, window.stride[1]
    blank = shaped_like(like, (*window.size, *windows.output_size(size, window)))
    return positions(blank, attributes=(weights,)).flatten(2).flatten(0, 1)


def _bordered(x: Tensor, rows: int, columns: int) -> Tensor:
    return pad(x, (columns, columns, rows, rows)) if rows or columns else x


def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """Each window of an image as a column: the result is [batch, channels * window's pixels, windows].

    >>> unfold(flow.arange(3.0).view(1, 1, 3), (1, 2))
    tensor([[0., 1.],
            [1., 2.]])
    """
    x, window = as_batch(input, 2), window_of(2, kernel_size, stride, padding, dilation)
    if not x.shape[1]:
        raise error(RuntimeError, f"only the batch may be empty, but `input` is {list(input.shape)}.")
    index = _tap_indices(x, x.shape[2:], window)
    pixels = _bordered(x, *window.padding).flatten(2)
    columns = gather(pixels, index.flatten().expand(*x.shape[:2], -1), attributes=(-1, IndexError))
    columns = columns.view(len(x), x.shape[1] * len(index), index.shape[1])
    return columns if input.ndim == 4 else columns.squeeze(0)


def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """The transpose of `unfold`: add each column to its window of an image of `output_size`.

    >>> fold(flow.ones(2, 2), (1, 3), (1, 2))
    tensor([[[1., 2., 1.]]])
    """
    x, window = as_batch(input, 1), window_of(2, kernel_size, stride, padding, dilation)
    size = per_dimension("output_size", output_size, 2, 0)
    taps, count = math.prod(window.size), math.prod(windows.output_size(size, window))
    if not x.shape[1] or x.shape[1] % taps or x.shape[2] != count:
        raise error(
            RuntimeError,
            f"expected a multiple of {taps} rows, and a column for each of {count} windows, but got {list(x.shape)}.",
        )
    planes, (rows, columns) = (len(x), x.shape[1] // taps), window.padding
    padded = size[0] + 2 * rows, size[1] + 2 * columns
    index = _tap_indices(x, size, window).flatten().expand(*planes, -1)
    sums = scattered(x.reshape(index.shape), index, -1, (*planes, math.prod(padded))).view(*planes, *padded)
    images = _bordered(sums, -rows, -columns)
    return images if input.ndim == 3 else images.squeeze(0)


def _image_sizes(input: Tensor) -> tuple[int, ...]:
    if tensor_argument(input).ndim < 3:
        raise error(RuntimeError, f"expected [..., channels, height, width], but `input` is {list(input.shape)}.")
    return input._meta.shape


def _rearranged(input: Tensor, parts: tuple[int, ...], order: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    """Cut the last dimensions into `parts`, nest those in `order`, and join them as `shape`."""
    front = input.shape[: input.ndim - len(shape)]
    moved = input.view(*front, *parts).permute(*range(len(front)), *(len(front) + dim for dim in order))
    return formatted_like(copy_of(moved, order=CONTIGUOUS).view(*front, *shape), input)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread each pixel's channels over a square of `upscale_factor` pixels a side.

    >>> pixel_shuffle(flow.arange(4).view(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    side = positive_integer("upscale_factor", upscale_factor)
    return pixel_shuffle_by_sides(input, side, side)


def pixel_shuffle_by_sides(input: Tensor, rows: int, columns: int) -> Tensor:
    *_, channels, height, width = _image_sizes(input)
    kept, rest = divmod(
        channels, positive_integer("h_upscale_factor", rows) * positive_integer("w_upscale_factor", columns)
    )
    if rest:
        raise error(RuntimeError, f"the {channels} channels must be a multiple of {rows} * {columns}.")
    parts = kept, rows, columns, height, width
    return _rearranged(input, parts, (0, 3, 1, 4, 2), (kept, height * rows, width * columns))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`.

    >>> pixel_unshuffle(flow.arange(4).view(1, 2, 2), 2).shape
    fluvial.Size([4, 1, 1])
    """
    (*_, channels, height, width), side = _image_sizes(input), positive_integer("downscale_factor", downscale_factor)
    if height % side or width % side:
        raise error(RuntimeError, f"the height and width, {height} and {width}, must be multiples of {side}.")
    rows, columns = height // side, width // side
    parts = channels, rows, side, columns, side
    return _rearranged(input, parts, (0, 2, 4, 1, 3), (channels * side**2, rows, columns))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of `groups` equal groups.

    >>> channel_shuffle(flow.arange(4).view(1, 4, 1), 2).flatten()
    tensor([0, 2, 1, 3])
    """
    (_, channels, *spatial), groups = _image_sizes(input), positive_integer("groups", groups)
    if channels % groups:
        raise error(RuntimeError, f"the {channels} channels cannot be divided into {groups} groups.")
    order = 1, 0, *range(2, 2 + len(spatial))
    return _rearranged(input, (groups, channels // groups, *spatial), order, (channels, *spatial))
