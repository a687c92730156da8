"""What the image ops share: their checks, and a loop over a batch that uses the cores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import fluvial as flow
from fluvial.extras.data.buffers import TensorBuffer, elements, origin, row_for_each

CHANNELS = {"BGR": 3, "RGB": 3, "GRAY": 1}
HORIZONTAL, VERTICAL = 1, 2  # the bits of a flip code
_BYTES_WORTH_A_THREAD = 1 << 14
_LAST_FLOAT_IN_INT64 = 2**63 - 1024


def images_in(caller: str, buffer: TensorBuffer, channels: int | None = None) -> list[np.ndarray]:
    images = elements(caller, buffer)
    for index, image in enumerate(images):
        if image.ndim != 3 or not image.size or channels not in (None, image.shape[2]) or image.dtype.kind == "c":
            raise RuntimeError(
                f"{caller}: expected real images of shape [H, W, {channels or 'C'}], but {origin(buffer, index)} is"
                f" {image.dtype} of shape {list(image.shape)}. Decode it first, with that many channels."
            )
    return images


def for_each(function: Callable[..., np.ndarray], arrays: Sequence[np.ndarray], *rest: Any) -> list[np.ndarray]:
    """`map`, for a function that releases the GIL."""
    threads = min(flow.get_num_threads(), len(arrays))
    if threads < 2 or sum(array.nbytes for array in arrays) < _BYTES_WORTH_A_THREAD * len(arrays):
        return list(map(function, arrays, *rest))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, arrays, *rest))


def saturated(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Integers are rounded and clipped, where a cast would wrap around."""
    if dtype.kind in "iu" and not np.can_cast(values.dtype, dtype):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        if values.dtype.kind not in "iu":
            # The bounds must be exact as floats, or they would wrap around too.
            exact = np.float64 if dtype.itemsize > 2 or values.dtype == np.float64 else np.float32
            values, most = np.nan_to_num(np.rint(values.astype(exact, copy=False))), min(most, _LAST_FLOAT_IN_INT64)
        values = values.clip(least, most)
    return values.astype(dtype)


def flip_codes(caller: str, given: Any, buffer: TensorBuffer) -> list[int]:
    codes = row_for_each(caller, "flip_code", given, buffer).tolist()
    if odd := set(codes) - {0, 1, 2, 3}:
        raise ValueError(f"{caller}: a flip code is 0, 1 (horizontal), 2 (vertical) or 3 (both), but got {odd.pop()}.")
    return [int(code) for code in codes]


def mean_and_std(caller: str, mean: Any, std: Any) -> tuple[np.ndarray, np.ndarray, int | None]:
    """Both as rows, and how many channels they are for: None if they suit any number."""
    mean, std = np.array(mean, np.float64, ndmin=1), np.array(std, np.float64, ndmin=1)
    counts = {mean.size, std.size} - {1}
    if mean.ndim + std.ndim > 2 or len(counts) > 1 or 0 in counts or not std.all():
        raise ValueError(
            f"{caller}: mean and std need one number, or one for each channel, and std cannot be 0."
            f" Got mean={mean.tolist()} and std={std.tolist()}."
        )
    return mean, std, max(counts, default=None)
