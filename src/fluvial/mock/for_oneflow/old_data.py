"""The decoders, image ops and summaries of OneFlow 0.4, which were functions of a batch where today's are modules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import fluvial as flow
from fluvial.extras import data, image, summary
from fluvial.mock.for_oneflow.adapting import old, same


def _called(module: Callable[..., Any]) -> Callable[..., Any]:
    """Each module is kept, since a random one's stream goes on from call to call."""
    kept: dict[str, Any] = {}

    def function(input_blob: Any, *args: Any, **kwargs: Any) -> Any:
        if (key := repr((args, kwargs))) not in kept:
            kept[key] = module(*args, **kwargs)
        return kept[key](input_blob)

    return function


def _crop_mirror_normalize(input_blob: Any, mirror_blob: Any = None, *args: Any, **kwargs: Any) -> Any:
    return image.CropMirrorNormalize(*args, **kwargs)(input_blob, mirror_blob)


def _flip(images: Any, flip_code: Any) -> Any:
    return image.flip()(
        images, flow.full(images.shape, flip_code, dtype=flow.int8) if isinstance(flip_code, int) else flip_code
    )


def _decode_random(shape: Any, dtype: flow.dtype, batch_size: int = 1, initializer: Any = None) -> Any:
    return (initializer or flow.nn.init.uniform_)(flow.empty(batch_size, *shape)).to(dtype)


@functools.cache
def _coin(batch_size: int = 1, seed: int | None = None, probability: float = 0.5) -> Any:
    return data.CoinFlip(batch_size, seed, probability)


_DECODERS = "OFRecordBytesDecoder OFRecordImageDecoder OFRecordImageDecoderRandomCrop OFRecordRawDecoder OneRecDecoder"
_IMAGE_OPS = {name: _called(getattr(image, name)) for name in ("batch_align", "decode", "normalize", "random_crop")}
_IMAGE_OPS |= {"resize": _called(image.Resize), "flip": _flip, "target_resize": image.target_resize}
_OBJECT_OPS = """object_bbox_flip object_bbox_scale object_segmentation_polygon_flip object_segmentation_polygon_scale
    object_segmentation_polygon_to_mask"""

old("oneflow.data", **{name: _called(getattr(data, name)) for name in _DECODERS.split()})
old(
    "oneflow.data",
    ImageDecoderRandomCropResize=_called(image.ImageDecoderRandomCropResize),
    decode_random=_decode_random,
)
old("oneflow.image", **_IMAGE_OPS, CropMirrorNormalize=_crop_mirror_normalize)
old("oneflow", **{f"image_{name}": function for name, function in _IMAGE_OPS.items()})
old("oneflow.random", CoinFlip=lambda *args, **kwargs: _coin(*args, **kwargs)())
same("oneflow", image, _OBJECT_OPS)
same("oneflow.detection", image, _OBJECT_OPS)
same("oneflow.summary", summary, "create_summary_writer flush_summary_writer histogram image pb scalar")
