"""Detections, drawn on their image."""

from __future__ import annotations

import colorsys
import warnings
from collections.abc import Sequence
from typing import Any

import fluvial as flow
from fluvial import Tensor
from fluvial.core.optional import require
from fluvial.vision.ops.geometry import check_list_of_boxes
from fluvial.vision.transforms.functional import convert_image_dtype, pil_to_tensor, to_pil_image
from fluvial.vision.transforms.images import check_tensor

Color = str | tuple[int, int, int]
Colors = Color | list[Color] | None

_GOLDEN_TURN = 0.618034  # keeps any number of hues well apart
_FILL_OPACITY, _FONT_SIZE = 100, 10
_FAR = 1 << 20  # Pillow's coordinates are C ints


def _rgb(colors: Colors, count: int) -> list[tuple[int, ...]]:
    if colors is None:
        hues = [index * _GOLDEN_TURN % 1 for index in range(count)]
        return [tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.8, 1)) for hue in hues]
    listed = colors if isinstance(colors, list) else [colors] * count
    triples = [require("PIL.ImageColor").getcolor(each, "RGB") if isinstance(each, str) else each for each in listed]
    if len(triples) < count or not all(isinstance(each, tuple | list) and len(each) == 3 for each in triples):
        raise ValueError(f"draw_bounding_boxes: expected a name or (r, g, b), or a list of {count}, not {colors}.")
    return [tuple(each) for each in triples]


def _check(image: Tensor, boxes: Tensor, labels: Sequence[str | None] | None) -> None:
    check_tensor("draw_bounding_boxes", image)
    if image.ndim != 3 or len(image) not in (1, 3) or not (image.is_floating_point() or image.dtype is flow.uint8):
        given = f"{list(image.shape)} of {image.dtype}"
        raise ValueError(f"draw_bounding_boxes: expected [1 or 3, height, width] of bytes or floats, not {given}.")
    check_list_of_boxes("draw_bounding_boxes", boxes)
    if not (boxes[:, :2] <= boxes[:, 2:]).all():
        raise ValueError("draw_bounding_boxes: boxes must be (left, top, right, bottom), without NaN. See box_convert.")
    if labels is not None and len(labels) != len(boxes):
        raise ValueError(f"draw_bounding_boxes: there are {len(boxes)} boxes, but {len(labels)} labels.")


def _typeface(font: str | None, size: int) -> Any:
    fonts = require("PIL.ImageFont")
    try:
        return fonts.load_default(size) if font is None else fonts.truetype(font, size)
    except OSError as fault:
        raise OSError(f"draw_bounding_boxes: cannot load the font {font}: {fault}.") from None


def draw_bounding_boxes(
    image: Tensor,
    boxes: Tensor,
    labels: Sequence[str | None] | None = None,
    colors: Colors = None,
    fill: bool | None = False,
    width: int = 1,
    font: str | None = None,
    font_size: int | None = None,
    label_colors: Colors = None,
    label_background_colors: Colors = None,
    fill_labels: bool = False,
) -> Tensor:
    """An RGB copy of `image`, in its dtype, with `boxes` outlined. `fill` tints them.

    Each label goes in its box's top left corner, and with `fill_labels` on a plate. `font` is a TrueType file.

    >>> draw_bounding_boxes(flow.zeros(3, 3, 4), flow.tensor([[0, 0, 2, 2]]), colors="red")[0, 1]
    tensor([1., 0., 1., 0.])
    """
    _check(image, boxes, labels)
    if label_background_colors is not None and not fill_labels:
        raise ValueError("draw_bounding_boxes: label_background_colors needs fill_labels=True.")
    if len(boxes) == 0:
        warnings.warn("draw_bounding_boxes: there are no boxes to draw.", stacklevel=2)
    outlines = _rgb(colors, len(boxes))
    inks = _rgb(label_colors or ("black" if fill_labels else colors), len(boxes))
    plates = _rgb(label_background_colors or colors, len(boxes))
    canvas = to_pil_image(convert_image_dtype(image, flow.uint8)).convert("RGB")
    pen, typeface = require("PIL.ImageDraw").Draw(canvas, "RGBA"), _typeface(font, font_size or _FONT_SIZE)
    corners = boxes.double().clamp(-_FAR, _FAR).long().tolist()
    for box, color in zip(corners, outlines):
        pen.rectangle(box, (*color, _FILL_OPACITY) if fill else None, color, width)
    for box, label, ink, plate in zip(corners, [] if labels is None else labels, inks, plates):  # above every outline
        if label is not None:
            start = max(box[0], 0) + width + 1, max(box[1], 0) + width + 1  # in sight even if the corner is not
            if fill_labels:
                left, top, right, bottom = pen.textbbox(start, str(label), typeface)
                pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), plate)
            pen.text(start, str(label), ink, typeface)
    return convert_image_dtype(pil_to_tensor(canvas), image.dtype)
