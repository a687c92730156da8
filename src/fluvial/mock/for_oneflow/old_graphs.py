"""The plumbing of OneFlow 0.4's lazy graphs. What has an eager meaning gets that, and the rest names its successor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import fluvial as flow
from fluvial import Tensor
from fluvial.mock.for_oneflow.adapting import old
from fluvial.mock.registry import refuse


def enable_eager_execution(val: bool = True) -> None:
    if not val:
        raise NotImplementedError("enable_eager_execution: there are no lazy jobs on fluvial. Use `nn.Graph`.")


@flow.no_grad()
def assign(ref: Tensor, value: Tensor) -> None:
    ref.copy_(value)


def watch(blob: Tensor, handler: Callable[[Tensor], Any] = print) -> None:
    handler(blob.detach())


def watch_diff(blob: Tensor, handler: Callable[[Tensor], Any] = print) -> None:
    blob.register_hook(lambda grad: watch(grad, handler))


old("oneflow", assign=assign, eager_assign_121=assign, watch=watch, watch_diff=watch_diff, grad_enable=flow.enable_grad)
old("oneflow", identity=Tensor.clone, identity_n=lambda inputs: [x.clone() for x in inputs])
old("oneflow", cast_to_static_shape=Tensor.clone, amp_white_identity=Tensor.clone)
old("oneflow", enable_eager_execution=enable_eager_execution)
old("oneflow.system", assign=assign)
old("oneflow.profiler", nvtx_start=lambda x, mark_prefix: x, nvtx_end=lambda x, mark_prefix: x)

_SUCCESSORS = {
    "": {
        "`Tensor.to_global`": "cast_to_current_logical_view hierarchical_parallel_cast parallel_cast",
        "`comm.all_reduce`": "eager_nccl_all_reduce",
        "`nn.Graph`, with `set_gradient_accumulation_steps`": "acc pack ssp_variable_proxy unpack",
        "`nn.Graph`": "FunctionConfig function_config get_job_set global_function",
        "the parameters of an `nn.Module`": "get_all_variables get_variable",
    },
    ".advanced": {
        "`Tensor.to_global`": "distribute_add distribute_clone distribute_concat distribute_map distribute_split"
    },
    ".layers": {
        "the modules of `nn`": """batch_normalization batch_normalization_add_relu batch_normalization_relu
            categorical_ordinal_encoder conv1d conv2d conv3d dense layer_norm prelu upsample_2d""",
        "`autograd.grad`": "layer_norm_grad layer_norm_param_grad",
    },
    ".losses": {"`Tensor.backward`": "add_loss"},
    ".quantization": {"`nn.MovingAverageMinMaxObserver`": "moving_average_min_max_observer"},
    ".optimizer": {
        "`fluvial.extras.optim`": """CombinedOptimizer CustomScheduler ExponentialScheduler InverseTimeScheduler LAMB
            LARS LazyAdam LinearCosineScheduler NaturalExpScheduler PiecewiseConstantScheduler
            PiecewiseScalingScheduler PolynomialSchduler PolynomialScheduler SGDW"""
    },
    ".optimizer.grad_clipping": {"`fluvial.extras.optim.clip_by_global_norm_`": "by_global_norm"},
    ".optimizer.loss_scale": {
        "the scalers of `amp`": "DynamicLossScalePolicy StaticLossScalePolicy dynamic_loss_scale static_loss_scale"
    },
    ".optimizer.warmup": {"`optim.lr_scheduler.WarmupLR`": "constant linear"},
    ".regularizers": {"`fluvial.extras.optim.regularize_`": "l1 l1_l2 l2"},
    ".data": {
        "the readers of `nn`": """MegatronGPTMMapDataLoader coco_reader decode_ofrecord megatron_gpt_mmap_data_loader
            ofrecord_image_classification_reader ofrecord_loader onerec_reader""",
        "the decoders of `nn`": "ImageCodec RawCodec",
        "`nn.image`": "ImagePreprocessor ImageResizePreprocessor NormByChannelPreprocessor",
        "`flowvision.datasets.MNIST`": "load_mnist",
    },
}
for _module, _groups in _SUCCESSORS.items():
    for _successor, _names in _groups.items():
        refuse(f"oneflow{_module}", f"it is part of a lazy job. Use {_successor}.", _names)
