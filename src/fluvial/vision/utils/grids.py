"""A batch of images as one."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.vision.transforms.functional import convert_image_dtype, to_pil_image


def _as_batch(images: Tensor | Sequence[Tensor]) -> Tensor:
    if not isinstance(images, Tensor):
        if not isinstance(images, list | tuple) or not all(isinstance(image, Tensor) for image in images):
            raise TypeError(f"make_grid: expected a tensor or a list of tensors, not {type(images).__name__}.")
        images = flow.stack(images)
    if images.ndim not in (2, 3, 4) or images.numel() == 0:
        raise ValueError(f"make_grid: expected images as [batch, channels, height, width], not {list(images.shape)}.")
    batch = images.detach()[(None,) * (4 - images.ndim)]
    return batch.repeat(1, 3, 1, 1) if batch.shape[1] == 1 else batch


def _stretched(batch: Tensor, value_range: tuple[float, float] | None, scale_each: bool) -> Tensor:
    batch = batch if batch.is_floating_point() else batch.float()
    if value_range is not None:
        low, high = value_range
        return (batch.clamp(low, high) - low) / max(high - low, 1e-5)
    dims = (1, 2, 3) if scale_each else (0, 1, 2, 3)
    shifted = batch - batch.amin(dims, keepdim=True)
    return shifted / shifted.amax(dims, keepdim=True).clamp(min=1e-5)


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Lay images out, `nrow` to a row. Grey ones become RGB, and a single one gets no border.

    `normalize` maps `value_range` onto 0 to 1. Its default is the range of the batch, or with `scale_each`, the image.

    >>> make_grid(flow.ones(3, 1, 1, 1), nrow=2, padding=0)[0].tolist()
    [[1.0, 1.0], [1.0, 0.0]]
    """
    if nrow < 1 or padding < 0:
        raise ValueError(f"make_grid: nrow must be positive and padding not negative, but are {nrow} and {padding}.")
    if not normalize and (value_range is not None or scale_each):
        raise ValueError("make_grid: value_range and scale_each need normalize=True.")
    batch = _stretched(_as_batch(tensor), value_range, scale_each) if normalize else _as_batch(tensor)
    if len(batch) == 1:
        return batch[0]
    columns = min(nrow, len(batch))
    rows = math.ceil(len(batch) / columns)
    cells = nn.functional.pad(batch, [padding, 0, padding, 0, 0, 0, 0, rows * columns - len(batch)], value=pad_value)
    grid = cells.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return nn.functional.pad(grid, [0, padding, 0, padding], value=pad_value)


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: str | os.PathLike[str] | BinaryIO, format: str | None = None, **kwargs: Any
) -> None:
    """Write `make_grid(tensor, **kwargs)` to a file. Floats run from 0 to 1, and bytes are written as they are.

    >>> save_image(flow.full((1, 2, 2), 0.5), "grey.png")
    >>> flow.vision.io.open_image("grey.png").getpixel((0, 0))
    (128, 128, 128)
    """
    grid = make_grid(tensor, **kwargs)
    if grid.dtype is not flow.uint8:
        floats = convert_image_dtype(grid) if grid.dtype is flow.uint16 else grid.float()
        grid = (floats.nan_to_num() * 255 + 0.5).clamp(0, 255).byte()
    to_pil_image(grid).save(fp, format)
