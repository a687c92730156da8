"""`torchvision.transforms.v2.functional`, which `transformers`' image processors call."""

from __future__ import annotations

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


def gaussian_blur(inpt: Any, kernel_size: Any, sigma: Any = None) -> Any:
    return F.gaussian_blur(inpt, kernel_size, sigma)


add("torchvision.transforms.v2.functional", **{name: getattr(F, name) for name in dir(F) if not name.startswith("_")})
add("torchvision.transforms.v2.functional", gaussian_blur, grayscale_to_rgb, resize, to_dtype, to_image)
add("torchvision.transforms.v2.functional", to_dtype_image=to_dtype)
add("torchvision.transforms.v2", InterpolationMode=F.InterpolationMode)
