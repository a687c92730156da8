"""Boxes and polygons, which follow their images through flips and resizes. Sizes and scales are (width, height)."""

from __future__ import annotations

import itertools

import numpy as np

from fluvial.core.optional import require
from fluvial.core.tensor import Tensor
from fluvial.extras.data.buffers import TensorBuffer, elements, origin, ragged_like, row_for_each
from fluvial.extras.image import batches

_FARTHEST_POINT = 1 << 20  # an edge is drawn pixel by pixel, even outside the image


def _tables(caller: str, buffer: TensorBuffer, columns: int) -> list[np.ndarray]:
    """Copies of the elements, as floats."""
    tables = elements(caller, buffer)
    for index, table in enumerate(tables):
        if table.shape[1:] != (columns,) or table.dtype.kind == "c":
            raise RuntimeError(
                f"{caller}: {origin(buffer, index)} must be real and of shape [n, {columns}], but is {table.dtype} of"
                f" shape {list(table.shape)}."
            )
    return [table.astype(np.float64 if table.dtype == np.float64 else np.float32) for table in tables]


def _flipped(caller: str, buffer: TensorBuffer, points: int, sizes: Tensor, codes: Tensor, last: int) -> TensorBuffer:
    """Each row has that many points, which trade places. `last` is the far edge, counted from the size."""
    tables, each_size = _tables(caller, buffer, 2 * points), row_for_each(caller, "image_size", sizes, buffer, (2,))
    for table, size, code in zip(tables, each_size.tolist(), batches.flip_codes(caller, codes, buffer)):
        for axis, bit in enumerate((batches.HORIZONTAL, batches.VERTICAL)):
            if code & bit:
                table[:, axis::2] = size[axis] + last - table[:, axis::2][:, ::-1]
    return ragged_like(buffer, tables)


def _scaled(caller: str, buffer: TensorBuffer, points: int, scale: Tensor) -> TensorBuffer:
    pairs = zip(_tables(caller, buffer, 2 * points), row_for_each(caller, "scale", scale, buffer, (2,)))
    return ragged_like(buffer, (table * np.tile(factors, points).astype(table.dtype) for table, factors in pairs))


def object_bbox_flip(bbox: TensorBuffer, image_size: Tensor, flip_code: Tensor) -> TensorBuffer:
    """Flip boxes (x1, y1, x2, y2), whose corners are pixels: x1 becomes W - 1 - x2. The codes are `flip`'s.

    >>> object_bbox_flip(TensorBuffer([[[1, 2, 3, 4]]]), flow.tensor([[10, 5]]), flow.tensor([1])).numpy()
    [array([[6., 2., 8., 4.]], dtype=float32)]
    """
    return _flipped("object_bbox_flip", bbox, 2, image_size, flip_code, last=-1)


def object_segmentation_polygon_flip(poly: TensorBuffer, image_size: Tensor, flip_code: Tensor) -> TensorBuffer:
    """Flip points (x, y), which lie between pixels: x becomes W - x. The codes are `flip`'s.

    >>> object_segmentation_polygon_flip(TensorBuffer([[[1, 2]]]), flow.tensor([[10, 5]]), flow.tensor([1])).numpy()
    [array([[9., 2.]], dtype=float32)]
    """
    return _flipped("object_segmentation_polygon_flip", poly, 1, image_size, flip_code, last=0)


def object_bbox_scale(bbox: TensorBuffer, scale: Tensor) -> TensorBuffer:
    """Multiply each image's boxes by its row of `scale`.

    >>> object_bbox_scale(TensorBuffer([[[1, 2, 3, 4]]]), flow.tensor([[2, 3]])).numpy()[0].tolist()
    [[2.0, 6.0, 6.0, 12.0]]
    """
    return _scaled("object_bbox_scale", bbox, 2, scale)


def object_segmentation_polygon_scale(poly: TensorBuffer, scale: Tensor) -> TensorBuffer:
    """Multiply each image's points by its row of `scale`.

    >>> object_segmentation_polygon_scale(TensorBuffer([[[1, 2]]]), flow.tensor([[2, 3]])).numpy()[0].tolist()
    [[2.0, 6.0]]
    """
    return _scaled("object_segmentation_polygon_scale", poly, 1, scale)


def _masks(points: np.ndarray, index: np.ndarray, width: int, height: int) -> np.ndarray:
    pillow, drawing = require("PIL.Image"), require("PIL.ImageDraw")
    masks = np.zeros((index[:, 2].max(initial=-1) + 1, height, width), np.int8)
    rows = zip(np.rint(points).astype(int).tolist(), index[:, 1:].tolist())
    for (_, thing), vertices in itertools.groupby(rows, key=lambda row: row[1]):
        corners, canvas = [tuple(point) for point, _ in vertices], pillow.new("L", (width, height))
        outline = [*corners, corners[0]]
        drawing.Draw(canvas).polygon(outline, fill=1)
        drawing.Draw(canvas).line(outline, fill=1)
        masks[thing] |= np.asarray(canvas).view(np.int8)
    return masks


def object_segmentation_polygon_to_mask(
    poly: TensorBuffer, poly_index: TensorBuffer, image_size: Tensor
) -> TensorBuffer:
    """For each image, int8 `[objects, H, W]`: 1 inside an object's polygons and on their outlines.

    A row of `poly_index` is (point, polygon, object), as `COCOReader` gives it. Points are rounded, ties to even.

    >>> triangle, index = TensorBuffer([[[0, 0], [2, 0], [0, 2]]]), TensorBuffer([[[i, 0, 0] for i in range(3)]])
    >>> object_segmentation_polygon_to_mask(triangle, index, flow.tensor([[4, 3]])).numpy()[0].tolist()
    [[[1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]]]
    """
    caller = "object_segmentation_polygon_to_mask"
    tables, indices = _tables(caller, poly, 2), elements(caller, poly_index)
    sizes = row_for_each(caller, "image_size", image_size, poly, (2,))
    if sizes.dtype.kind not in "iu" or (sizes < 1).any():
        raise ValueError(f"{caller}: image_size must hold positive integers, but got {sizes.tolist()}.")
    if (poly.shape, poly._spread) != (poly_index.shape, poly_index._spread):
        raise RuntimeError(f"{caller}: poly is a {poly}, but poly_index is a {poly_index}. They must match.")
    for number, (points, index) in enumerate(zip(tables, indices)):
        if index.shape != (len(points), 3) or index.dtype.kind != "i" or (index < 0).any():
            raise RuntimeError(f"{caller}: {origin(poly, number)} needs 3 indices, none negative, for each point.")
        if not (abs(points) <= _FARTHEST_POINT).all():
            raise ValueError(f"{caller}: {origin(poly, number)} has a point that is NaN or beyond {_FARTHEST_POINT}.")
    return ragged_like(
        poly, (_masks(points, index, *size) for points, index, size in zip(tables, indices, sizes.tolist()))
    )
