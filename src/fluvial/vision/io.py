"""Reading image files."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, BinaryIO

from fluvial.core.namespaces import publish
from fluvial.vision.photos import as_rgb, decoding, upright

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["open_image"]


def open_image(file: str | os.PathLike[str] | BinaryIO) -> Image:
    """The picture as a viewer shows it: upright, in 8-bit RGB, with white behind whatever is transparent.

    A damaged file raises an `OSError` that names it.

    >>> import io, PIL.Image
    >>> file = io.BytesIO()
    >>> PIL.Image.new("I;16", (2, 1), 128 * 257).save(file, "PNG")
    >>> open_image(file).getpixel((0, 0))
    (128, 128, 128)
    """
    with decoding(file) as image:
        return as_rgb(upright(image))


publish(globals())
