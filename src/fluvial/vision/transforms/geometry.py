"""Transforms of the whole frame."""

from __future__ import annotations

from fluvial.vision.transforms import functional as F
from fluvial.vision.transforms.base import Transform, probability, uniform
from fluvial.vision.transforms.functional import InterpolationMode
from fluvial.vision.transforms.images import Fill, Picture, Size, height_and_width


class Resize(Transform):
    """Resize to (height, width), or so that the shorter side is `size` and the longer at most `max_size`.

    >>> Resize(5)(flow.zeros(3, 10, 40)).shape
    fluvial.Size([3, 5, 20])
    """

    def __init__(
        self,
        size: Size,
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        height_and_width("Resize", size)
        self.size, self.interpolation, self.max_size, self.antialias = size, interpolation, max_size, antialias

    def forward(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of the image, padded with zeros if that is too small.

    >>> CenterCrop((1, 4))(flow.tensor([[1, 2]]))
    tensor([[0, 1, 2, 0]])
    """

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = height_and_width("CenterCrop", size)

    def forward(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)


class Pad(Transform):
    """Add a border. See `functional.pad`.

    >>> Pad((1, 0), fill=9)(flow.tensor([[1]]))
    tensor([[9, 1, 9]])
    """

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def forward(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class RandomHorizontalFlip(Transform):
    """Swap left and right, with probability `p`.

    >>> RandomHorizontalFlip(p=1)(flow.tensor([[1, 2]]))
    tensor([[2, 1]])
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability("RandomHorizontalFlip", p)

    def forward(self, img: Picture) -> Picture:
        return F.hflip(img) if uniform() < self.p else img


class RandomVerticalFlip(Transform):
    """Swap top and bottom, with probability `p`.

    >>> RandomVerticalFlip(p=1)(flow.tensor([[1], [2]])).tolist()
    [[2], [1]]
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability("RandomVerticalFlip", p)

    def forward(self, img: Picture) -> Picture:
        return F.vflip(img) if uniform() < self.p else img
