"""Decoding, flipping, normalizing and padding."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np

from fluvial import nn
from fluvial.core.tensor import Tensor
from fluvial.extras.data import checks
from fluvial.extras.data.buffers import TensorBuffer, dense_like, elements, origin, ragged_like
from fluvial.extras.image import batches
from fluvial.ir import dtypes
from fluvial.vision.io import open_image


class decode(nn.Module):
    """Image files as `[H, W, C]` pixels from 0 to 255, read as `vision.io.open_image` reads them.

    `color_space` is "BGR", "RGB" or "GRAY".

    >>> decode(color_space="RGB")(TensorBuffer([b"P6 1 1 255 abc"])).numpy()[0].tolist()
    [[[97, 98, 99]]]
    """

    def __init__(self, dtype: dtypes.dtype = dtypes.uint8, color_space: str = "BGR") -> None:
        super().__init__()
        self.dtype = checks.dense_dtype("image.decode", dtype)
        self.color_space = checks.one_of("image.decode", "color_space", color_space, *batches.CHANNELS)

    def _decoded(self, content: np.ndarray, name: str) -> np.ndarray:
        if content.ndim != 1 or content.dtype not in (np.uint8, np.int8):
            raise RuntimeError(f"image.decode: {name} is {content.dtype} of shape {list(content.shape)}, not bytes.")
        file = io.BytesIO(content.tobytes())
        file.name = name
        picture = open_image(file)
        if self.color_space == "GRAY":
            pixels = np.asarray(picture.convert("L"))[..., None]
        else:
            pixels = np.frombuffer(picture.tobytes("raw", self.color_space), np.uint8)
        return batches.saturated(pixels.reshape(picture.height, picture.width, -1), self.dtype._numpy)

    def forward(self, input: TensorBuffer) -> TensorBuffer:
        files = elements("image.decode", input)
        return ragged_like(input, batches.for_each(self._decoded, files, [origin(input, i) for i in range(len(files))]))


class flip(nn.Module):
    """Flips each image by its own code: 0 not at all, 1 horizontally, 2 vertically, 3 both ways.

    >>> flip()(TensorBuffer([[[[1], [2]]]]), flow.tensor([1])).numpy()[0].tolist()
    [[[2], [1]]]
    """

    def forward(self, input: TensorBuffer, flip_code: Tensor) -> TensorBuffer:
        images, codes = batches.images_in("image.flip", input), batches.flip_codes("image.flip", flip_code, input)
        steps = [(-1 if code & batches.VERTICAL else 1, -1 if code & batches.HORIZONTAL else 1) for code in codes]
        return ragged_like(input, (image[::down, ::across].copy() for image, (down, across) in zip(images, steps)))


class normalize(nn.Module):
    """(image - mean) / std, for each channel. Note that `std` comes first. Integer images give float32.

    >>> normalize(std=[2], mean=[1])(TensorBuffer([[[[5]]]])).numpy()
    [array([[[2.]]], dtype=float32)]
    """

    def __init__(self, std: Sequence[float], mean: Sequence[float]) -> None:
        super().__init__()
        self.mean, self.std, self._channels = batches.mean_and_std("image.normalize", mean, std)

    def _normalized(self, image: np.ndarray) -> np.ndarray:
        wide = np.float64 if image.dtype == np.float64 else np.float32
        result = (image.astype(wide) - self.mean.astype(wide)) / self.std.astype(wide)
        return result if image.dtype.kind in "biu" else result.astype(image.dtype, copy=False)

    def forward(self, input: TensorBuffer) -> TensorBuffer:
        images = batches.images_in("image.normalize", input, self._channels)
        return ragged_like(input, batches.for_each(self._normalized, images))


class batch_align(nn.Module):
    """A dense batch of `shape`, which is (H, W, C), with zeros below and to the right of each image.

    H and W must be multiples of `alignment`, and hold the largest image. None for either takes the smallest such.

    >>> batch_align((None, None, 3), flow.float32, alignment=4)(TensorBuffer([np.ones((5, 7, 3))])).shape
    fluvial.Size([1, 8, 8, 3])
    """

    def __init__(self, shape: Sequence[int | None], dtype: dtypes.dtype, alignment: int) -> None:
        super().__init__()
        caller = "image.batch_align"
        self.dtype, self.alignment = checks.dense_dtype(caller, dtype), checks.whole(caller, "alignment", alignment)
        if not isinstance(shape, Sequence) or len(shape) != 3:
            raise TypeError(f"{caller}: shape must be (H, W, C), but got {shape!r}.")
        self._sides = [None if side is None else checks.whole(caller, "each of shape", side) for side in shape[:2]]
        self._channels = checks.whole(caller, "the number of channels", shape[2])
        if any(side % alignment for side in self._sides if side):
            raise ValueError(f"{caller}: H and W must be multiples of alignment={alignment}, but got {list(shape)}.")

    def forward(self, input: TensorBuffer) -> Tensor:
        images = batches.images_in("image.batch_align", input, self._channels)
        if input.is_global and None in self._sides:
            raise ValueError("image.batch_align: the ranks of a global batch need one size. Give H and W in shape.")
        largest = [max((image.shape[axis] for image in images), default=0) for axis in (0, 1)]
        height, width = (side or n + -n % self.alignment for side, n in zip(self._sides, largest))
        if largest[0] > height or largest[1] > width:
            raise RuntimeError(f"image.batch_align: the images need {largest}, but shape has {[height, width]}.")
        rows = [np.zeros((height, width, self._channels), self.dtype._numpy) for _ in images]
        for row, image in zip(rows, images):
            row[: image.shape[0], : image.shape[1]] = batches.saturated(image, row.dtype)
        return dense_like(input, rows, (height, width, self._channels), self.dtype)
