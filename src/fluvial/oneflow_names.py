"""OneFlow's spellings of what `fluvial.extras` has. They import it when they are first used, and `dir` omits them."""

from __future__ import annotations

from fluvial.core.namespaces import borrow

borrow(
    "fluvial",
    "fluvial.extras",
    """batch_gather broadcast_like cast gather_nd in_top_k nms quick_gelu roc_auc_score scatter_nd slice slice_update
    square_relu tensor_scatter_nd_update""",
)
borrow(
    "fluvial",
    "fluvial.extras.data",
    """gen_tensor_buffer tensor_buffer tensor_buffer_to_list_of_tensors tensor_buffer_to_tensor
    tensor_to_tensor_buffer""",
)
borrow(
    "fluvial.nn",
    "fluvial.extras",
    "CombinedMarginLoss FusedBatchNorm1d FusedBatchNorm2d FusedBatchNorm3d QuickGELU RMSLayerNorm SquareReLU image",
)
borrow(
    "fluvial.nn",
    "fluvial.extras.data",
    """COCOReader CoinFlip GPTIndexedBinDataReader OFRecordBytesDecoder OFRecordImageDecoder
    OFRecordImageDecoderRandomCrop OFRecordRawDecoder OFRecordReader OneRecReader""",
)
borrow("fluvial.nn", "fluvial.extras.image", "CropMirrorNormalize")
borrow(
    "fluvial.nn",
    "fluvial.extras.quantization",
    "FakeQuantization MinMaxObserver MovingAverageMinMaxObserver QatConv1d QatConv2d QatConv3d Quantization",
)
borrow(
    "fluvial.nn.functional",
    "fluvial.extras",
    "ctc_greedy_decoder deform_conv2d quick_gelu sparse_softmax_cross_entropy square_relu",
)
borrow("fluvial.optim", "fluvial.extras.optim", "LAMB")
borrow("fluvial.optim.lr_scheduler", "fluvial.extras.optim", "CosineDecayLR WarmupLR WarmUpLR")
