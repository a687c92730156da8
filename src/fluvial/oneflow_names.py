"""OneFlow's spellings of what `fluvial.extras` has. They import it when they are first used, and `dir` omits them."""

from __future__ import annotations

import pkgutil
from typing import Any

from fluvial.core.namespaces import borrow
from fluvial.core.tensor import Tensor, method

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
borrow("fluvial", "fluvial.nn.functional", "adaptive_avg_pool2d adaptive_avg_pool3d gelu mish silu softplus softsign")
borrow("fluvial", "fluvial:Tensor", "expand lerp_ new_ones repeat")


class _BorrowedMethod:
    def __init__(self, home: str, name: str) -> None:
        self.home, self.name = home, name

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        return getattr(pkgutil.resolve_name(self.home), self.name).__get__(tensor, owner)


_METHODS = {
    "fluvial.extras": "cast in_top_k nms",
    "fluvial.extras.methods": "is_offloaded load offload",
    "fluvial.nn.functional": "mish selu silu softplus softsign",
}
for _home, _names in _METHODS.items():
    for _name in _names.split():
        method(_BorrowedMethod(_home, _name), _name)
method(_BorrowedMethod("fluvial:Tensor", "to_global"), "to_consistent")


def _is_lazy(tensor: Tensor) -> bool:
    """Whether the tensor is being traced, and so has no values yet."""
    return pkgutil.resolve_name("fluvial.extras.methods:is_lazy")(tensor)


method(property(_is_lazy), "is_lazy")
