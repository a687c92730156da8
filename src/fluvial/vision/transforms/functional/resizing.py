"""Changing the number of pixels."""

from __future__ import annotations

import enum

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.core.optional import require
from fluvial.vision.transforms.functional.framing import crop
from fluvial.vision.transforms.images import Picture, Size, dimensions, height_and_width, whole_numbers


class InterpolationMode(enum.Enum):
    """How `resize` fills in pixels. `BOX` and `HAMMING` are for PIL images only.

    >>> InterpolationMode("bicubic")
    <InterpolationMode.BICUBIC: 'bicubic'>
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


_BY_PILLOW_CONSTANT = dict(enumerate(["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]))


def _mode_name(interpolation: InterpolationMode | int) -> str:
    if isinstance(interpolation, InterpolationMode):
        return interpolation.value
    if isinstance(interpolation, int) and interpolation in _BY_PILLOW_CONSTANT:
        return _BY_PILLOW_CONSTANT[interpolation]
    raise TypeError(f"resize: interpolation must be an InterpolationMode or Pillow's constant, not {interpolation!r}.")


def _output_size(height: int, width: int, size: Size, max_size: int | None) -> tuple[int, int]:
    wanted = height_and_width("resize", size)
    if len(whole_numbers("resize", "size", size)) == 2:
        if max_size is not None:
            raise ValueError(f"resize: max_size has no meaning when size={size} gives both sides. Leave it out.")
        return wanted
    short, long = wanted[0], wanted[0] * max(height, width) // min(height, width)
    if max_size is not None and max_size <= short:
        raise ValueError(f"resize: max_size={max_size} must be greater than size={size}.")
    if max_size is not None and long > max_size:
        short, long = max(max_size * short // long, 1), max_size
    return (long, short) if width <= height else (short, long)


def _resized_tensor(image: Tensor, size: tuple[int, int], mode: str, antialias: bool) -> Tensor:
    if mode in ("box", "hamming"):
        raise NotImplementedError(f"resize: {mode!r} is for PIL images only. Resize before ToTensor, or use BILINEAR.")
    planes = image.reshape(-1, 1, *image.shape[-2:])
    if not image.is_floating_point():
        planes = planes.double() if image.dtype.itemsize >= 4 else planes.float()
    planes = nn.functional.interpolate(planes, size, mode=mode, antialias=antialias and not mode.startswith("nearest"))
    if image.dtype is flow.bool:
        planes = planes > 0.5
    elif not image.is_floating_point():  # the cubic curves overshoot
        planes = planes.round().clamp(float(flow.iinfo(image.dtype).min), float(flow.iinfo(image.dtype).max))
    return planes.to(image.dtype).reshape(*image.shape[:-2], *size)


def resize(
    img: Picture,
    size: Size,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """Resize to (height, width), or so that the shorter side is `size` and the longer at most `max_size`.

    >>> resize(flow.zeros(3, 10, 40), 5).shape[1:], resize(flow.zeros(3, 10, 40), 5, max_size=16).shape[1:]
    (fluvial.Size([5, 20]), fluvial.Size([4, 16]))
    """
    _, rows, columns = dimensions("resize", img)
    if rows == 0 or columns == 0:
        raise ValueError(f"resize: the image is empty, with height {rows} and width {columns}.")
    mode, (height, width) = _mode_name(interpolation), _output_size(rows, columns, size, max_size)
    if (height, width) == (rows, columns):
        return img
    if isinstance(img, Tensor):
        return _resized_tensor(img, (height, width), mode, bool(antialias))
    if antialias is False and not mode.startswith("nearest"):
        raise ValueError("resize: Pillow always antialiases. Leave antialias=False out, or resize after ToTensor.")
    return img.resize((width, height), require("PIL.Image").Resampling[mode.removesuffix("-exact").upper()])


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    """`crop`, then `resize`.

    >>> resized_crop(flow.tensor([[1, 2, 3]]), 0, 1, 1, 2, (1, 4), InterpolationMode.NEAREST)
    tensor([[2, 2, 3, 3]])
    """
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)
