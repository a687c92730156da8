"""OneFlow's behaviour where it clashes with PyTorch's, and the names of its version 0.4."""

import fluvial as flow
from fluvial.mock.for_oneflow import old_data, old_graphs, old_layers, old_ops, signatures
from fluvial.mock.for_torch import hub
from fluvial.mock.registry import REDIRECTS, add, answer, version_of

add("oneflow", __version__=version_of("oneflow"), char=flow.int8, zero_=flow.Tensor.zero_)
add("oneflow", new_zeros=flow.Tensor.new_zeros, new_full=flow.Tensor.new_full)
add("oneflow.utils.model_zoo", hub.load_state_dict_from_url)
# These only tune how collectives and convolutions are run.
answer("oneflow.boxing", enable_fusion=None)
answer(
    "oneflow.boxing.nccl", enable_use_compute_stream=None, set_fusion_max_ops_num=None, set_fusion_threshold_mbytes=None
)
answer("oneflow.backends.cudnn", enable_conv_heuristic_search_algo=None, set_reserved_mem_mbytes=None)
# Version 0.4 kept its eager API there.
REDIRECTS["oneflow.experimental"] = "oneflow"
