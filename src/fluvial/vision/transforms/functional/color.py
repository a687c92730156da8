"""Brightness, contrast, saturation and hue."""

from __future__ import annotations

import math

import fluvial as flow
from fluvial import Tensor
from fluvial.core.optional import require
from fluvial.vision.transforms.functional.conversion import convert_image_dtype
from fluvial.vision.transforms.images import Picture, dimensions, white


def _channels(function: str, img: Picture) -> int:
    channels, *_ = dimensions(function, img)
    if isinstance(img, Tensor) and channels not in (1, 3):
        raise TypeError(f"{function}: expected [..., 1 or 3, height, width], but got {list(img.shape)}.")
    return channels


def _check_factor(function: str, factor: float) -> None:
    if not 0 <= factor < math.inf:
        raise ValueError(f"{function}: the factor must be 0 or more, and finite, not {factor}.")


def _away_from(base: Tensor | float, image: Tensor, factor: float) -> Tensor:
    return (factor * image + (1.0 - factor) * base).clamp(0, white(image.dtype)).to(image.dtype)


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The luma of ITU-R 601, in 1 channel or in 3 equal ones.

    >>> rgb_to_grayscale(flow.tensor([0.0, 1.0, 0.0]).view(3, 1, 1))
    tensor([[[0.5870]]])
    """
    channels = _channels("rgb_to_grayscale", img)
    if num_output_channels not in (1, 3):
        raise ValueError(f"rgb_to_grayscale: num_output_channels must be 1 or 3, not {num_output_channels}.")
    if not isinstance(img, Tensor):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if channels == 3:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return flow.cat([img if img.ndim > 2 else img[None]] * num_output_channels, -3)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """A factor of 0 gives black, and 1 the image as it is.

    >>> adjust_brightness(flow.tensor([[[0.2, 0.8]]]), 2)
    tensor([[[0.4000, 1.0000]]])
    """
    _channels("adjust_brightness", img)
    _check_factor("adjust_brightness", brightness_factor)
    if isinstance(img, Tensor):
        return _away_from(0.0, img, float(brightness_factor))
    return require("PIL.ImageEnhance").Brightness(img).enhance(brightness_factor)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """A factor of 0 gives the mean grey, and 1 the image as it is.

    >>> adjust_contrast(flow.tensor([[[0.4, 0.6]]]), 2)
    tensor([[[0.3000, 0.7000]]])
    """
    channels = _channels("adjust_contrast", img)
    _check_factor("adjust_contrast", contrast_factor)
    if not isinstance(img, Tensor):
        return require("PIL.ImageEnhance").Contrast(img).enhance(contrast_factor)
    grey = rgb_to_grayscale(img) if channels == 3 else img
    mean = (grey if grey.is_floating_point() else grey.float()).mean((-2, -1), keepdim=True)
    return _away_from(mean, img, float(contrast_factor))


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """A factor of 0 gives greys, and 1 the image as it is.

    >>> adjust_saturation(flow.tensor([0.0, 1.0, 0.0]).view(3, 1, 1), 0).flatten()
    tensor([0.5870, 0.5870, 0.5870])
    """
    channels = _channels("adjust_saturation", img)
    _check_factor("adjust_saturation", saturation_factor)
    if not isinstance(img, Tensor):
        return require("PIL.ImageEnhance").Color(img).enhance(saturation_factor)
    return img if channels == 1 else _away_from(rgb_to_grayscale(img), img, float(saturation_factor))


def _turned_hue(image: Tensor, turn: float) -> Tensor:
    """A turn keeps each pixel's largest and smallest value, and moves its colour along the six sides of a hexagon."""
    red, green, blue = image.split(1, -3)
    largest = image.amax(-3, keepdim=True)
    chroma = largest - image.amin(-3, keepdim=True)
    spread = chroma.where(chroma > 0, 1.0)  # greys have no hue
    green_or_blue = flow.where(green == largest, 2 + (blue - red) / spread, 4 + (red - green) / spread)
    hue = flow.where(red == largest, (green - blue) / spread, green_or_blue) + 6 * turn
    side = flow.cat([hue + 5, hue + 3, hue + 1], -3) % 6
    return largest - chroma * flow.minimum(side, 4 - side).clamp(0, 1)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turn the colour wheel by a share of a full turn, from -0.5 to 0.5.

    >>> adjust_hue(flow.tensor([1.0, 0.0, 0.0]).view(3, 1, 1), 0.5).flatten()
    tensor([0., 1., 1.])
    """
    channels = _channels("adjust_hue", img)
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: hue_factor must be from -0.5 to 0.5, not {hue_factor}.")
    if isinstance(img, Tensor):
        floats = img if img.is_floating_point() else convert_image_dtype(img)
        return img if channels == 1 else convert_image_dtype(_turned_hue(floats, hue_factor), img.dtype)
    if channels < 3 and img.mode != "P":
        return img
    hue, *rest = img.convert("RGB").convert("HSV").split()
    hue = hue.point([(value + int(hue_factor * 255)) % 256 for value in range(256)])
    turned = require("PIL.Image").merge("HSV", (hue, *rest)).convert("RGB").convert(img.mode)
    if img.mode == "RGBA":
        turned.putalpha(img.getchannel("A"))
    return turned
