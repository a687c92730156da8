"""`torchvision.transforms.v2.functional`, which `transformers`' image processors call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import fluvial as flow
from fluvial import Tensor
from fluvial.mock.registry import add
from fluvial.vision.transforms import functional as F


def resize(
    inpt: Any,
    size: Any,
    interpolation: Any = F.InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """8-bit pixels go through Pillow, so that both of `transformers`' backends give a model the same ones."""
    is_bytes = isinstance(inpt, Tensor) and inpt.dtype is flow.uint8 and inpt.is_cpu and inpt.ndim > 1 and inpt.numel()
    if not (is_bytes and antialias) or interpolation is F.InterpolationMode.NEAREST:
        return F.resize(inpt, size, interpolation, max_size, antialias)
    planes = inpt.reshape(-1, 1, *inpt.shape[-2:])
    resized = flow.cat([F.pil_to_tensor(F.resize(F.to_pil_image(x), size, interpolation, max_size)) for x in planes])
    return resized.view(*inpt.shape[:-2], *resized.shape[-2:])


def to_image(inpt: Any) -> Tensor:
    if isinstance(inpt, np.ndarray):
        return flow.from_numpy(np.atleast_3d(inpt)).permute(2, 0, 1).contiguous()
    return inpt if isinstance(inpt, Tensor) else F.pil_to_tensor(inpt)


def to_dtype(inpt: Tensor, dtype: flow.dtype = flow.float32, scale: bool = False) -> Tensor:
    return F.convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)


def grayscale_to_rgb(inpt: Any) -> Any:
    if not isinstance(inpt, Tensor):
        return inpt.convert("RGB")
    return inpt.repeat_interleave(3, -3) if inpt.shape[-3] == 1 else inpt


def gaussian_blur(inpt: Tensor, kernel_size: Any, sigma: Any = None) -> Tensor:
    """Sizes and sigmas are (x, y). The borders are reflected."""
    sizes, sigmas = (
        [*given, *given][:2] if isinstance(given, Sequence) else [given] * 2 for given in (kernel_size, sigma)
    )
    if any(size < 1 or size % 2 == 0 for size in sizes) or any(x is not None and x <= 0 for x in sigmas):
        raise ValueError(f"gaussian_blur: expected odd sizes and positive sigmas, but got {kernel_size} and {sigma}.")
    planes = inpt.reshape(-1, 1, *inpt.shape[-2:]).to(flow.result_type(inpt, 1.0))
    planes = flow.nn.functional.pad(planes, [size // 2 for size in sizes for _ in range(2)], "reflect")
    for size, spread, shape in zip(sizes, sigmas, [(1, 1, 1, -1), (1, 1, -1, 1)]):
        distances = planes.new_tensor(range(size)) - size // 2
        weights = (-(distances / (spread or 0.15 * size + 0.35)).square() / 2).softmax(0)
        planes = flow.nn.functional.conv2d(planes, weights.view(shape))
    return (planes if inpt.is_floating_point() else planes.round()).to(inpt.dtype).view(inpt.shape)


add("torchvision.transforms.v2.functional", **{name: getattr(F, name) for name in dir(F) if not name.startswith("_")})
add("torchvision.transforms.v2.functional", gaussian_blur, grayscale_to_rgb, resize, to_dtype, to_image)
add("torchvision.transforms.v2.functional", to_dtype_image=to_dtype)
add("torchvision.transforms.v2", InterpolationMode=F.InterpolationMode)
