"""Random blurs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial.vision.transforms.base import Transform, interval, uniform
from fluvial.vision.transforms.functional.blurring import gaussian_blur, odd_sizes
from fluvial.vision.transforms.images import Picture, Size


class GaussianBlur(Transform):
    """Blur by `sigma`, or by one that is drawn from (min, max).

    >>> GaussianBlur(3, 0.5)
    GaussianBlur(kernel_size=(3, 3), sigma=(0.5, 0.5))
    """

    def __init__(self, kernel_size: Size, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = odd_sizes("GaussianBlur", kernel_size)
        bounds = sigma if isinstance(sigma, Sequence) else (sigma, sigma)
        self.sigma = interval("GaussianBlur", "sigma", bounds, math.ulp(0))

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """Draw a sigma."""
        return uniform(sigma_min, sigma_max)

    def forward(self, img: Picture) -> Picture:
        return gaussian_blur(img, self.kernel_size, self.get_params(*self.sigma))
