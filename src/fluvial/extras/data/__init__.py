"""OneFlow's record formats: readers, decoders and writers, and the ragged batches that pass between them."""

from fluvial.core.namespaces import publish as _publish
from fluvial.extras.data.buffers import TensorBuffer, tensor_buffer
from fluvial.extras.data.coco import COCOReader
from fluvial.extras.data.coins import CoinFlip
from fluvial.extras.data.conversions import (
    gen_tensor_buffer,
    tensor_buffer_to_list_of_tensors,
    tensor_buffer_to_tensor,
    tensor_to_tensor_buffer,
)
from fluvial.extras.data.megatron import GPTIndexedBinDataWriter
from fluvial.extras.data.megatron_samples import GPTIndexedBinDataReader
from fluvial.extras.data.ofrecord import OFRecordBytesDecoder, OFRecordRawDecoder, OFRecordReader, OFRecordWriter
from fluvial.extras.data.onerec import OneRecDecoder, OneRecReader, OneRecWriter

_IMAGES = "fluvial.extras.data.ofrecord_images"  # it needs `extras.image`, which needs this package
_publish(
    globals(),
    OFRecordImageClassificationReader=_IMAGES,
    OFRecordImageDecoder=_IMAGES,
    OFRecordImageDecoderRandomCrop=_IMAGES,
)
