"""Between PIL images and tensors, and between ranges of values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

import fluvial as flow
from fluvial import Tensor
from fluvial.core.optional import require
from fluvial.vision.photos import is_pil_image
from fluvial.vision.transforms.images import Picture, check_tensor, dimensions, white

if TYPE_CHECKING:
    from PIL.Image import Image

# By channels and dtype. The first is the default.
_MODES = {
    (1, "uint8"): ["L"],
    (1, "int16"): ["I;16"],
    (1, "uint16"): ["I;16"],
    (1, "int32"): ["I"],
    (1, "float32"): ["F"],
    (2, "uint8"): ["LA"],
    (3, "uint8"): ["RGB", "YCbCr", "HSV"],
    (4, "uint8"): ["RGBA", "CMYK", "RGBX"],
}


def get_dimensions(img: Picture) -> list[int]:
    """[channels, height, width].

    >>> get_dimensions(flow.zeros(8, 3, 4, 5))
    [3, 4, 5]
    """
    return list(dimensions("get_dimensions", img))


def get_image_size(img: Picture) -> list[int]:
    """[width, height], in Pillow's order.

    >>> get_image_size(flow.zeros(3, 4, 5))
    [5, 4]
    """
    _, height, width = dimensions("get_image_size", img)
    return [width, height]


def get_image_num_channels(img: Picture) -> int:
    """The number of channels.

    >>> get_image_num_channels(flow.zeros(4, 5))
    1
    """
    return dimensions("get_image_num_channels", img)[0]


def _channels_first(pixels: np.ndarray) -> Tensor:
    return flow.from_numpy(
        np.array(np.atleast_3d(pixels).transpose(2, 0, 1), pixels.dtype.newbyteorder("="), order="C")
    )


def pil_to_tensor(pic: Image) -> Tensor:
    """A copy of the pixels as [channels, height, width], with their values and dtype.

    >>> pil_to_tensor(to_pil_image(flow.ones(1, 1, 2)))
    tensor([[[255, 255]]], dtype=fluvial.uint8)
    """
    if not is_pil_image(pic):
        raise TypeError(f"pil_to_tensor: expected a PIL image, not {type(pic).__name__}.")
    return _channels_first(np.asarray(pic.convert("L")) > 0 if pic.mode == "1" else np.asarray(pic))


def to_tensor(pic: Image | np.ndarray) -> Tensor:
    """A PIL image, or an array of [height, width, channels], as [channels, height, width].

    Bytes become floats from 0 to 1. Deeper pixels keep their values, since they are often depths or labels.

    >>> to_tensor(np.array([[0, 51]], np.uint8))
    tensor([[[0.0000, 0.2000]]])
    """
    if not isinstance(pic, np.ndarray):
        if not is_pil_image(pic):
            raise TypeError(f"to_tensor: expected a PIL image or an array, not {type(pic).__name__}.")
        pic = np.asarray(pic.convert("L") if pic.mode == "1" else pic, np.int32 if pic.mode[0] == "I" else None)
    if pic.ndim not in (2, 3):
        raise ValueError(f"to_tensor: expected [height, width] or [height, width, channels], not {list(pic.shape)}.")
    image = _channels_first(pic)
    return image.to(flow.get_default_dtype()) / 255 if image.dtype is flow.uint8 else image


def to_pil_image(pic: Tensor | np.ndarray, mode: str | None = None) -> Image:
    """The inverse of `to_tensor`. Floats are clipped to 0 and 1, and become bytes, unless `mode` is "F".

    >>> to_pil_image(flow.tensor([[[-1.0]], [[0.2]], [[2.0]]])).getpixel((0, 0))
    (0, 51, 255)
    """
    if isinstance(pic, Tensor):
        pic = pic.float() if pic.is_floating_point() and pic.dtype.itemsize < 4 else pic
        pic = (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).numpy(force=True)
    if not isinstance(pic, np.ndarray):
        raise TypeError(f"to_pil_image: expected a tensor or an array, not {type(pic).__name__}.")
    if pic.ndim not in (2, 3) or not 1 <= np.atleast_3d(pic).shape[2] <= 4:
        raise ValueError(f"to_pil_image: expected one image of 1 to 4 channels, but got pixels of {list(pic.shape)}.")
    pixels = np.atleast_3d(pic)
    if pixels.dtype.kind == "f":
        pixels = pixels.astype(np.float32) if mode == "F" else (np.nan_to_num(pixels).clip(0, 1) * 255).astype(np.uint8)
    height, width, channels = pixels.shape
    if (modes := _MODES.get((channels, pixels.dtype.name))) is None:
        raise TypeError(f"to_pil_image: no mode has {channels} channels of {pixels.dtype}. Convert them to uint8.")
    if mode is not None and mode not in modes:
        raise ValueError(
            f"to_pil_image: the modes for {channels} channels of {pixels.dtype} are {modes}, not {mode!r}."
        )
    content = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
    return require("PIL.Image").frombytes(mode or modes[0], (width, height), content)


def convert_image_dtype(image: Tensor, dtype: flow.dtype = flow.float32) -> Tensor:
    """Change the dtype and keep the picture: white is 1 for floats, and the largest value for integers.

    >>> convert_image_dtype(flow.tensor([0.0, 0.5, 1.0]), flow.uint8)
    tensor([  0, 127, 255], dtype=fluvial.uint8)
    """
    check_tensor("convert_image_dtype", image)
    if image.dtype is dtype or (image.is_floating_point() and dtype.is_floating_point):
        return image.to(dtype)
    if dtype.is_floating_point:  # 16-bit floats may not hold the values before they are divided
        return (image.to(flow.promote_types(dtype, flow.float32)) / float(white(image.dtype))).to(dtype)
    levels = white(dtype) + 1
    if not image.is_floating_point():
        old_levels = white(image.dtype) + 1
        if old_levels > levels:
            return (image // (old_levels // levels)).to(dtype)
        return image.to(dtype) * (white(dtype) if image.dtype is flow.bool else levels // old_levels)
    if dtype.itemsize >= max(image.dtype.itemsize, 4):
        raise RuntimeError(f"convert_image_dtype: {image.dtype} is too coarse for {dtype}. Choose a smaller integer.")
    precise = image.to(flow.promote_types(image.dtype, flow.float32))
    return (precise * (levels - 1e-3)).floor().clamp(0, levels - 1).to(dtype)  # each level gets an equal share


def normalize(tensor: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Tensor:
    """Subtract each channel's `mean`, and divide by its `std`.

    >>> normalize(flow.ones(2, 1, 1), [0.5, 0.0], [0.25, 2.0]).flatten()
    tensor([2.0000, 0.5000])
    """
    check_tensor("normalize", tensor)
    if not tensor.is_floating_point():
        raise TypeError(f"normalize: expected floats, not {tensor.dtype}. Use ConvertImageDtype first.")
    if tensor.ndim < 3:
        raise ValueError(f"normalize: expected [..., channels, height, width], but got {list(tensor.shape)}.")
    means, deviations = np.asarray(mean, float).ravel(), np.asarray(std, float).ravel()
    if not deviations.all():
        raise ValueError(f"normalize: cannot divide by the zero in std={std}.")
    if {len(means), len(deviations)} - {1, tensor.shape[-3]}:
        raise RuntimeError(f"normalize: mean={mean} and std={std} do not fit the channels of {list(tensor.shape)}.")
    shift, scale = (tensor.new_tensor(values.tolist()).view(-1, 1, 1) for values in (means, deviations))
    return tensor.sub_(shift).div_(scale) if inplace else (tensor - shift) / scale
