"""Image files, decoded to 8-bit RGB."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from fluvial.core.optional import require

if TYPE_CHECKING:
    from PIL.Image import Image

# These formats cannot beat deflate, at its best ratio of 1032, on pixels of one bit.
_BOUNDED_FORMATS, _MOST_PIXELS_PER_BYTE = ("JPEG", "MPO", "PNG", "PPM"), 8 * 1032


@contextlib.contextmanager
def decoding(file: str | os.PathLike[str] | BinaryIO) -> Iterator[Image]:
    """The image as it is stored. Any fault in reading it, here or in the block, is an OSError with the file's name."""
    pillow = require("PIL.Image")
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(open(file, "rb")) if isinstance(file, str | os.PathLike) else file
        if not hasattr(stream, "seek"):
            raise TypeError(f"open_image: expected a path or a binary file, not {type(file).__name__}.")
        try:
            length = stream.seek(0, os.SEEK_END)
            header = pillow.open(stream)
            if header.format in _BOUNDED_FORMATS and header.width * header.height > length * _MOST_PIXELS_PER_BYTE:
                raise ValueError(f"{length} bytes cannot hold {header.width}x{header.height} pixels")
            header.verify()  # decoding skips a PNG's checksums
            yield pillow.open(stream)
        except MemoryError:
            raise
        except Exception as fault:  # Pillow's decoders raise many types
            reason = "its format is unknown" if isinstance(fault, pillow.UnidentifiedImageError) else fault
            raise OSError(f"Cannot read {getattr(stream, 'name', 'the file')} as an image: {reason}") from fault


def _in_eight_bits(image: Image) -> Image:
    """Pillow would clip deep greys at 255, and so make most of them white."""
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values span {values.min()} to {values.max()}, not 0 to {white}. Scale them yourself")
    grey = np.rint(values * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return require("PIL.Image").fromarray(grey)


def as_rgb(image: Image) -> Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _in_eight_bits(image)
    if image.has_transparency_data:  # the colours that transparent pixels hide are arbitrary
        pillow = require("PIL.Image")
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def upright(image: Image) -> Image:
    return require("PIL.ImageOps").exif_transpose(image)


def is_pil_image(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")  # whoever holds an image has imported it
    return pillow is not None and isinstance(value, pillow.Image)
