"""Crops, and the ops that fuse one with other steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial import nn
from fluvial.core.tensor import Tensor
from fluvial.extras.data import checks
from fluvial.extras.data.buffers import TensorBuffer, dense_like, elements, origin, ragged_like, row_for_each
from fluvial.extras.data.conversions import tensor_to_tensor_buffer
from fluvial.extras.data.seeds import Resumable, given_seed, new_seed, random_at
from fluvial.extras.image import batches
from fluvial.extras.image.pixels import decode
from fluvial.extras.image.resizing import resized
from fluvial.ir import dtypes


def _interval(
    caller: str, name: str, given: Sequence[float] | None, default: Sequence[float], most: float
) -> tuple[float, float]:
    given = default if given is None else given
    if len(given) != 2 or not 0 < given[0] <= given[1] <= most or math.isinf(given[1]):
        raise ValueError(f"{caller}: {name} must be (low, high) with 0 < low <= high <= {most}, but got {given}.")
    return float(given[0]), float(given[1])


class random_crop(Resumable):
    """A window of each image, with a uniform share of its area and a log-uniform ratio of width to height.

    If none of the attempts fits, it is the largest window allowed. The state dict has the position in the draws.

    >>> quarter = random_crop(random_area=(0.25, 0.25), random_aspect_ratio=(1, 1))
    >>> quarter(TensorBuffer([np.zeros((8, 8, 3))])).numpy()[0].shape
    (4, 4, 3)
    """

    def __init__(
        self,
        num_attempts: int = 10,
        seed: int | None = None,
        random_area: Sequence[float] | None = None,
        random_aspect_ratio: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        caller = type(self).__name__
        self.num_attempts, self._seed = checks.whole(caller, "num_attempts", num_attempts), given_seed(caller, seed)
        self._area = _interval(caller, "random_area", random_area, (0.08, 1.0), 1)
        self._ratio = _interval(caller, "random_aspect_ratio", random_aspect_ratio, (0.75, 1.333333), math.inf)

    def _draws(self, batch: TensorBuffer, count: int) -> np.ndarray:
        """For each image, a pair of uniform numbers for each attempt, and one for the position."""
        if self._seed is None:
            self._seed = new_seed(is_shared=batch.is_global)
        random = random_at(self._seed, self._batches, batch._spread.shard or 0, 2)
        self._batches += 1
        return random.random_sample((count, self.num_attempts + 1, 2))

    def _size(self, height: int, width: int, attempts: np.ndarray) -> tuple[int, int]:
        (least, most), (narrowest, widest) = self._area, self._ratio
        for for_area, for_ratio in attempts.tolist():
            area = height * width * (least + (most - least) * for_area)
            ratio = narrowest * (widest / narrowest) ** for_ratio
            rows, columns = max(round(math.sqrt(area / ratio)), 1), max(round(math.sqrt(area * ratio)), 1)
            if rows <= height and columns <= width and narrowest <= columns / rows <= widest:
                return rows, columns
        tallest, broadest = min(height, width / narrowest), min(width, height * widest)
        shrink = min(1, math.sqrt(most * height * width / (tallest * broadest)))
        return max(int(tallest * shrink), 1), max(int(broadest * shrink), 1)

    def _window(self, image: np.ndarray, draws: np.ndarray) -> np.ndarray:
        rows, columns = self._size(image.shape[0], image.shape[1], draws[:-1])
        top, left = (draws[-1] * (image.shape[0] - rows + 1, image.shape[1] - columns + 1)).astype(int)
        return image[top : top + rows, left : left + columns]

    def forward(self, input: TensorBuffer) -> TensorBuffer | Any:
        images = batches.images_in("image.random_crop", input)
        return ragged_like(input, (self._window(*pair).copy() for pair in zip(images, self._draws(input, len(images)))))


class ImageDecoderRandomCropResize(random_crop):
    """`decode`, `random_crop` and a bilinear `Resize`, an image at a time. It gives uint8 `[batch, H, W, C]`.

    >>> ImageDecoderRandomCropResize(4, 2)(TensorBuffer([b"P6 1 1 255 abc"])).shape
    fluvial.Size([1, 2, 4, 3])
    """

    def __init__(
        self,
        target_width: int,
        target_height: int,
        num_attempts: int = 10,
        seed: int | None = None,
        random_area: Sequence[float] | None = None,
        random_aspect_ratio: Sequence[float] | None = None,
        *,
        color_space: str = "RGB",
    ) -> None:
        super().__init__(num_attempts, seed, random_area, random_aspect_ratio)
        self._target_size = checks.sizes(type(self).__name__, "the target's sides", (target_width, target_height), 1)
        self._decode = decode(color_space=color_space)

    def _sample(self, content: np.ndarray, name: str, draws: np.ndarray) -> np.ndarray:
        window = self._window(self._decode._decoded(content, name), draws)
        return resized(window, self._target_size, "bilinear", dtypes.uint8)

    def forward(self, input: TensorBuffer) -> Tensor:
        files = elements(type(self).__name__, input)
        names = [origin(input, index) for index in range(len(files))]
        rows = batches.for_each(self._sample, files, names, self._draws(input, len(files)))
        shape = (*self._target_size[::-1], batches.CHANNELS[self._decode.color_space])
        return dense_like(input, rows, shape, dtypes.uint8)


class CropMirrorNormalize(nn.Module):
    """Crops a tensor buffer or an `[N, H, W, C]` tensor, mirrors where `mirror` is 1, and gives (x - mean) / std.

    The crop starts at int((size - crop) * position), and a crop of 0 keeps that side whole.

    >>> row = flow.arange(5).view(1, 1, 5, 1)
    >>> CropMirrorNormalize("GRAY", crop_w=2)(row, flow.tensor([1]))
    tensor([[[[2., 1.]]]])
    """

    def __init__(
        self,
        color_space: str = "BGR",
        output_layout: str = "NCHW",
        crop_h: int = 0,
        crop_w: int = 0,
        crop_pos_y: float = 0.5,
        crop_pos_x: float = 0.5,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        output_dtype: dtypes.dtype = dtypes.float32,
    ) -> None:
        super().__init__()
        caller = "CropMirrorNormalize"
        self._channels = batches.CHANNELS[checks.one_of(caller, "color_space", color_space, *batches.CHANNELS)]
        self.output_layout = checks.one_of(caller, "output_layout", output_layout, "NCHW", "NHWC")
        self._crop = checks.sizes(caller, "the crop's sides", (crop_h, crop_w))
        self._position = crop_pos_y, crop_pos_x
        self.mean, self.std, channels = batches.mean_and_std(caller, mean, std)
        floats = dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64
        self.output_dtype = checks.one_of(caller, "output_dtype", output_dtype, *floats)
        if channels not in (None, self._channels):
            raise ValueError(
                f"{caller}: {color_space} has {self._channels} channels, but mean and std have {channels}."
            )
        if not all(0 <= position <= 1 for position in self._position):
            raise ValueError(f"{caller}: crop_pos_y and crop_pos_x must be from 0 to 1, but got {self._position}.")

    def _sample(self, image: np.ndarray, is_mirrored: bool, size: list[int]) -> np.ndarray:
        top, left = (int((side - crop) * position) for side, crop, position in zip(image.shape, size, self._position))
        window = image[top : top + size[0], left : left + size[1]][:, :: -1 if is_mirrored else 1]
        planes = window.transpose(2, 0, 1).astype(np.promote_types(self.output_dtype._numpy, np.float32), order="C")
        planes -= self.mean.astype(planes.dtype)[:, None, None]
        planes /= self.std.astype(planes.dtype)[:, None, None]
        return planes if self.output_layout == "NCHW" else planes.transpose(1, 2, 0)

    def forward(self, input: TensorBuffer | Tensor, mirror: Tensor | None = None) -> Tensor:
        caller = "CropMirrorNormalize"
        if isinstance(input, Tensor) and input.ndim != 4:
            raise RuntimeError(f"{caller}: expected a tensor of shape [N, H, W, C], but got {list(input.shape)}.")
        batch = tensor_to_tensor_buffer(input, 3) if isinstance(input, Tensor) else input
        images = batches.images_in(caller, batch, self._channels)
        mirrors = [0] * len(images) if mirror is None else row_for_each(caller, "mirror", mirror, batch).tolist()
        first = input.shape[1:3] if isinstance(input, Tensor) else images[0].shape if images else (0, 0)
        size = [crop or side for crop, side in zip(self._crop, first)]
        for index, image in enumerate(images):
            if any(side < n or (side > n and not crop) for side, n, crop in zip(image.shape, size, self._crop)):
                raise RuntimeError(
                    f"{caller}: {origin(batch, index)} has the height and width {list(image.shape[:2])}, but the batch"
                    f" needs {size}. Resize it, or give a crop_h and crop_w that every image holds."
                )
        rows = batches.for_each(self._sample, images, mirrors, [size] * len(images))
        shape = (self._channels, *size) if self.output_layout == "NCHW" else (*size, self._channels)
        return dense_like(batch, rows, shape, self.output_dtype)
