"""Blurs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import fluvial as flow
from fluvial import Tensor
from fluvial.vision.transforms.functional.conversion import pil_to_tensor, to_pil_image
from fluvial.vision.transforms.images import Picture, Size, dimensions, height_and_width


def odd_sizes(function: str, kernel_size: Size) -> tuple[int, int]:
    sizes = height_and_width(function, kernel_size)
    if any(size % 2 == 0 for size in sizes):
        raise ValueError(f"{function}: kernel_size must be odd, not {kernel_size}.")
    return sizes


def gaussian_blur(img: Picture, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> Picture:
    """Sizes and sigmas are (x, y). The borders are reflected.

    >>> gaussian_blur(flow.tensor([[0.0, 0, 1, 0, 0]]), (3, 1), 1.0)
    tensor([[0.0000, 0.2741, 0.4519, 0.2741, 0.0000]])
    """
    _, height, width = dimensions("gaussian_blur", img)
    if not isinstance(img, Tensor):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = odd_sizes("gaussian_blur", kernel_size)
    if sigma is None:
        sigma = [0.15 * size + 0.35 for size in sizes]
    sigmas = sigma if isinstance(sigma, Sequence) else [sigma]
    if len(sigmas) not in (1, 2) or not all(0 < spread < math.inf for spread in sigmas):
        raise ValueError(f"gaussian_blur: sigma must be one or two positive numbers, not {sigma}.")
    planes = img.reshape(-1, 1, height, width).to(flow.result_type(img, 1.0))
    planes = flow.nn.functional.pad(planes, [size // 2 for size in sizes for _ in range(2)], "reflect")
    for size, spread, shape in zip(sizes, (sigmas[0], sigmas[-1]), [(1, 1, 1, -1), (1, 1, -1, 1)]):
        distances = planes.new_tensor(range(size)) - size // 2
        planes = flow.nn.functional.conv2d(planes, (-(distances / spread).square() / 2).softmax(0).view(shape))
    return (planes if img.is_floating_point() else planes.round()).to(img.dtype).view(img.shape)
