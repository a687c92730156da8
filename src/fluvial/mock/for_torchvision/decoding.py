"""`torchvision.io`'s reading of images, by Pillow."""

from __future__ import annotations

import enum
import io
from typing import Any

from fluvial import Tensor
from fluvial.mock.registry import add
from fluvial.vision.photos import decoding, upright
from fluvial.vision.transforms.functional import pil_to_tensor


class ImageReadMode(enum.Enum):
    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = range(5)


def decode_image(input: Any, mode: Any = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False) -> Tensor:
    """[channel, height, width], from a path or a tensor of a file's bytes."""
    mode = ImageReadMode[mode.upper().replace("RGBA", "RGB_ALPHA")] if isinstance(mode, str) else mode
    with decoding(io.BytesIO(input.numpy().tobytes()) if isinstance(input, Tensor) else input) as image:
        image = upright(image) if apply_exif_orientation else image
        return pil_to_tensor(image.convert([image.mode, "L", "LA", "RGB", "RGBA"][mode.value]))


add("torchvision.io", ImageReadMode, decode_image, read_image=decode_image)
