"""Photos as DETR takes them: resized and normalised, and for training flipped and cropped with their boxes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import fluvial as flow
from fluvial import Tensor
from fluvial.vision.ops import box_convert, clip_boxes_to_image
from fluvial.vision.photos import as_rgb
from fluvial.vision.transforms import functional as transforms

if TYPE_CHECKING:
    from PIL.Image import Image

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LONGEST = 1333 / 800  # of the short side that is asked for


def _resized(photo: Image, short: int, longest: float = float("inf")) -> Image:
    """The short side becomes `short`, unless the long one would then exceed `longest`."""
    scale = min(short / min(photo.size), longest / max(photo.size))
    sizes = (round(side * scale) if side == min(photo.size) else int(side * scale + 1e-6) for side in photo.size[::-1])
    return transforms.resize(photo, [max(side, 1) for side in sizes])


def detr_input(photo: Image, size: int = 800) -> Tensor:
    """A photo in RGB, with its short side resized to `size`, or its long one to 1333/800 of that, and normalised.

    >>> detr_input(flow.vision.transforms.functional.to_pil_image(flow.zeros(3, 20, 30)), size=10).shape
    fluvial.Size([3, 10, 15])
    """
    if size < 1:
        raise ValueError(f"detr_input: `size` must be positive, but is {size}.")
    return _normalised(_resized(as_rgb(photo), size, size * _LONGEST))


def _normalised(photo: Image) -> Tensor:
    return transforms.normalize(transforms.to_tensor(photo), _MEAN, _STD)


def _between(low: float, high: float) -> int:
    return int(flow.randint(round(low), round(high) + 1, ()))


class Scene(NamedTuple):
    """A photo and its objects."""

    photo: Image
    boxes: Tensor  # left, top, right and bottom, as shares of the photo, which resizing so leaves alone
    labels: Tensor

    def flipped(self) -> Scene:
        boxes = self.boxes[:, [2, 1, 0, 3]] * flow.tensor([-1, 1, -1, 1]) + flow.tensor([1, 0, 1, 0])
        return Scene(transforms.hflip(self.photo), boxes, self.labels)

    def cropped(self, left: int, top: int, width: int, height: int) -> Scene:
        pixels = self.boxes * flow.tensor(self.photo.size * 2) - flow.tensor([left, top] * 2)
        boxes = clip_boxes_to_image(pixels, (height, width)) / flow.tensor([width, height] * 2)
        kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
        return Scene(transforms.crop(self.photo, top, left, height, width), boxes[kept], self.labels[kept])

    def augmented(self, size: int) -> tuple[Tensor, dict[str, Tensor]]:
        """A random input and its target. The original's sizes, which are for 800, are scaled to `size`."""
        scene, unit = self.flipped() if flow.rand(()) < 0.5 else self, size / 800
        if flow.rand(()) < 0.5:
            photo = _resized(scene.photo, max(round(100 * _between(4, 6) * unit), 1))
            width, height = (
                _between(min(max(384 * unit, 1), side), min(side, max(600 * unit, 1))) for side in photo.size
            )
            left, top = _between(0, photo.width - width), _between(0, photo.height - height)
            scene = scene._replace(photo=photo).cropped(left, top, width, height)
        photo = _resized(scene.photo, round(32 * _between(15, 25) * unit), size * _LONGEST)
        return _normalised(photo), {"labels": scene.labels, "boxes": box_convert(scene.boxes, "xyxy", "cxcywh")}
