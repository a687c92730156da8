"""Resizing by OpenCV's rules, which OneFlow's models were trained with: only "area" smooths what it shrinks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial import nn
from fluvial.core.tensor import Tensor
from fluvial.extras.data import checks
from fluvial.extras.data.buffers import TensorBuffer, dense_like, ragged_like
from fluvial.extras.image import batches
from fluvial.ir import dtypes

_METHODS = "auto", "area", "bilinear", "bicubic", "nearest_neighbor", "nn"
_SHARPNESS = -0.75  # of the cubic curve


@functools.lru_cache(maxsize=256)
def _weights(method: str, old: int, new: int, dtype: Any) -> Any:
    """A sparse matrix from the old rows to the new."""
    import scipy.sparse

    step, rows = old / new, np.arange(new)[:, None]
    centres = (rows + 0.5) * step - 0.5
    if method == "area":
        taps = np.floor(rows * step) + np.arange(math.ceil(step) + 1)
        weights = (np.minimum(taps + 1, (rows + 1) * step) - np.maximum(taps, rows * step)).clip(0) / step
    elif method == "bilinear":
        taps = np.floor(centres) + np.arange(2)
        weights = 1 - abs(taps - centres)
    elif method == "bicubic":
        taps = np.floor(centres) + np.arange(-1, 3)
        x, a = abs(taps - centres), _SHARPNESS
        weights = np.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    else:
        taps, weights = rows * old // new, np.ones((new, 1))
    columns, starts = taps.clip(0, old - 1).astype(np.int64).ravel(), np.arange(new + 1) * taps.shape[1]
    matrix = scipy.sparse.csr_array((weights.astype(dtype).ravel(), columns, starts), (new, old))
    matrix.eliminate_zeros()
    return matrix


def resized(image: np.ndarray, size: Sequence[int], method: str, dtype: dtypes.dtype | None) -> np.ndarray:
    """`size` is (width, height)."""
    if method == "auto":
        method = "bilinear" if math.prod(size) >= math.prod(image.shape[:2]) else "area"
    values = image.astype(np.promote_types(image.dtype, np.float32))
    for new in reversed(size):  # each pass resizes the first dimension, and then swaps the first two
        rows = _weights(method, len(values), new, values.dtype) @ values.reshape(len(values), -1)
        values = rows.reshape(new, -1, image.shape[2]).swapaxes(0, 1)
    return batches.saturated(np.ascontiguousarray(values), image.dtype if dtype is None else dtype._numpy)


class Resize(nn.Module):
    """Gives (images, scale, new_size). All pairs, `target_size` too, are (width, height).

    The images come as one tensor, by default of uint8, and `new_size` is None. With `keep_aspect_ratio` they stay a
    tensor buffer, and `target_size` is one number: the length of `resize_side`, "shorter" or "longer", unless the
    other side would then pass `max_size` or `min_size`. "auto" is "bilinear" to enlarge and "area" to shrink.

    >>> photo = TensorBuffer([np.zeros((100, 200, 3), np.uint8)])
    >>> Resize(50, max_size=80, keep_aspect_ratio=True)(photo)[2].tolist()
    [[80, 40]]
    """

    def __init__(
        self,
        target_size: int | Sequence[int],
        min_size: int | None = None,
        max_size: int | None = None,
        keep_aspect_ratio: bool = False,
        resize_side: str = "shorter",
        channels: int | None = 3,
        dtype: dtypes.dtype | None = None,
        interpolation_type: str = "auto",
    ) -> None:
        super().__init__()
        caller = "image.Resize"
        self.keep_aspect_ratio, self.dtype = keep_aspect_ratio, dtype and checks.dense_dtype(caller, dtype)
        self.interpolation_type = checks.one_of(caller, "interpolation_type", interpolation_type, *_METHODS)
        self.resize_side = checks.one_of(caller, "resize_side", resize_side, "shorter", "longer")
        self.channels = None if channels is None and keep_aspect_ratio else checks.whole(caller, "channels", channels)
        self.min_size = 0 if min_size is None else checks.whole(caller, "min_size", min_size, 0)
        self.max_size = (0 if max_size is None else checks.whole(caller, "max_size", max_size, 0)) or math.inf
        if keep_aspect_ratio:
            self.target_size: Any = checks.whole(caller, "target_size", target_size)
            if not self.min_size <= self.target_size <= self.max_size:
                raise ValueError(f"{caller}: target_size={target_size} is not from {min_size} to {max_size}.")
        elif min_size or max_size or resize_side != "shorter":
            raise ValueError(f"{caller}: min_size, max_size and resize_side need keep_aspect_ratio=True.")
        else:
            pair = target_size if isinstance(target_size, Sequence) else (target_size, target_size)
            self.target_size = checks.sizes(caller, "target_size", pair, 1, count=2)

    def _size_for(self, height: int, width: int) -> tuple[int, ...]:
        if not self.keep_aspect_ratio:
            return self.target_size
        short, long = sorted((height, width))
        length, side = self.target_size, short if self.resize_side == "shorter" else long
        if round(long * length / side) > self.max_size:
            length, side = self.max_size, long
        elif round(short * length / side) < self.min_size:
            length, side = self.min_size, short
        if not self.min_size <= round(short * length / side) <= round(long * length / side) <= self.max_size:
            raise RuntimeError(
                f"image.Resize: {width}x{height} cannot keep its ratio with sides from {self.min_size} to"
                f" {self.max_size}. Leave min_size or max_size out."
            )
        return max(round(width * length / side), 1), max(round(height * length / side), 1)

    def forward(self, input: TensorBuffer) -> tuple[Any, Tensor, Tensor | None]:
        images = batches.images_in("image.Resize", input, self.channels)
        sizes = [self._size_for(*image.shape[:2]) for image in images]
        dtype = self.dtype or (None if self.keep_aspect_ratio else dtypes.uint8)
        results = batches.for_each(
            functools.partial(resized, method=self.interpolation_type, dtype=dtype), images, sizes
        )
        ratios = [np.divide(size, image.shape[1::-1]) for image, size in zip(images, sizes)]
        scale = dense_like(input, ratios, (2,), dtypes.float32)
        if self.keep_aspect_ratio:
            return ragged_like(input, results), scale, dense_like(input, sizes, (2,), dtypes.int32)
        shape: Any = (*self.target_size[::-1], self.channels)
        return dense_like(input, results, shape, dtype or dtypes.uint8), scale, None


def target_resize(
    images: TensorBuffer,
    target_size: int,
    min_size: int | None = None,
    max_size: int | None = None,
    resize_side: str = "shorter",
    interpolation_type: str = "auto",
) -> tuple[TensorBuffer, Tensor, Tensor]:
    """`Resize` with `keep_aspect_ratio`, but it gives (images, new_size, scale).

    >>> target_resize(TensorBuffer([np.zeros((2, 4, 1))]), 4)[1].tolist()
    [[8, 4]]
    """
    resize = Resize(target_size, min_size, max_size, True, resize_side, None, None, interpolation_type)
    results, scale, new_size = resize(images)
    assert new_size is not None
    return results, new_size, scale
