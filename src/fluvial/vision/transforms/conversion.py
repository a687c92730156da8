"""Transforms that change how a picture is held."""

from __future__ import annotations

from collections.abc import Sequence

import fluvial as flow
from fluvial import Tensor
from fluvial.vision.transforms import functional as F
from fluvial.vision.transforms.base import Transform
from fluvial.vision.transforms.images import Picture


class ToTensor(Transform):
    """A PIL image or an array as [channels, height, width], with bytes scaled to floats from 0 to 1.

    >>> ToTensor()(np.full((1, 2), 255, np.uint8))
    tensor([[[1., 1.]]])
    """

    def forward(self, pic: Picture) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(Transform):
    """A PIL image as [channels, height, width], with its values and dtype.

    >>> PILToTensor()(ToPILImage()(flow.ones(1, 1)))
    tensor([[[255]]], dtype=fluvial.uint8)
    """

    def forward(self, pic: Picture) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(Transform):
    """A tensor or an array as a PIL image. See `functional.to_pil_image`.

    >>> ToPILImage()(flow.zeros(3, 4, 5)).mode
    'RGB'
    """

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, pic: Picture) -> Picture:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """Change the dtype, and scale the values to its range.

    >>> ConvertImageDtype(flow.float32)(flow.tensor([[51]], dtype=flow.uint8))
    tensor([[0.2000]])
    """

    def __init__(self, dtype: flow.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(Transform):
    """Subtract each channel's `mean`, and divide by its `std`.

    >>> Normalize([0.5], [0.5])(flow.tensor([[[0.0, 1.0]]]))
    tensor([[[-1.,  1.]]])
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)
