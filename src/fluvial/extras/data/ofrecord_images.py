"""Images in OFRecord files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial import nn
from fluvial.core.tensor import Tensor
from fluvial.extras import image
from fluvial.extras.data import checks
from fluvial.extras.data.buffers import TensorBuffer
from fluvial.extras.data.ofrecord import OFRecordBytesDecoder, OFRecordRawDecoder, OFRecordReader
from fluvial.ir import dtypes


class OFRecordImageDecoder(nn.Module):
    r"""An image file in each record, as a tensor buffer of uint8 `[H, W, C]`.

    >>> record = TensorBuffer([b"\n\x17\n\x01x\x12\x12\n\x10\n\x0eP6 1 1 255 \x01\x02\x03"])
    >>> OFRecordImageDecoder("x")(record).numpy()[0].tolist()
    [[[3, 2, 1]]]
    """

    def __init__(self, blob_name: str, color_space: str = "BGR") -> None:
        super().__init__()
        self._files, self._decode = OFRecordBytesDecoder(blob_name), image.decode(color_space=color_space)

    def forward(self, input: TensorBuffer) -> TensorBuffer:
        return self._decode(self._files(input))


class OFRecordImageDecoderRandomCrop(OFRecordImageDecoder):
    r"""`OFRecordImageDecoder`, and then `image.random_crop`.

    >>> record = TensorBuffer([b"\n\x17\n\x01x\x12\x12\n\x10\n\x0eP6 1 1 255 \x01\x02\x03"])
    >>> OFRecordImageDecoderRandomCrop("x", "RGB")(record).numpy()[0].tolist()
    [[[1, 2, 3]]]
    """

    def __init__(
        self,
        blob_name: str,
        color_space: str = "BGR",
        num_attempts: int = 10,
        random_seed: int | None = None,
        random_area: Sequence[float] = (0.08, 1.0),
        random_aspect_ratio: Sequence[float] = (0.75, 1.333333),
    ) -> None:
        super().__init__(blob_name, color_space)
        self._crop = image.random_crop(num_attempts, random_seed, random_area, random_aspect_ratio)

    def forward(self, input: TensorBuffer) -> TensorBuffer:
        return self._crop(super().forward(input))


class OFRecordImageClassificationReader(OFRecordReader):
    """Each call gives a tensor buffer of decoded images, and int64 labels. `options` are `OFRecordReader`'s.

    >>> with flow.extras.data.OFRecordWriter("part-0") as writer:
    ...     writer.write({"image": b"P6 1 1 255 abc", "label": 7})
    >>> OFRecordImageClassificationReader(".", "image", "label", batch_size=2)()
    (TensorBuffer(shape=(2,)), tensor([7, 7]))
    """

    def __init__(
        self,
        ofrecord_dir: checks.Path,
        image_feature_name: str,
        label_feature_name: str,
        batch_size: int = 1,
        data_part_num: int = 1,
        *,
        color_space: str = "BGR",
        **options: Any,
    ) -> None:
        super().__init__(ofrecord_dir, batch_size, data_part_num, **options)
        self._images = OFRecordImageDecoder(image_feature_name, color_space)
        self._labels = OFRecordRawDecoder(label_feature_name, (), dtypes.int64)

    def forward(self) -> tuple[TensorBuffer, Tensor]:
        records = super().forward()
        return self._images(records), self._labels(records)
