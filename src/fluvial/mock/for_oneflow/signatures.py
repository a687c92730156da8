"""What OneFlow has under PyTorch's names, but with other defaults or another order of arguments."""

from __future__ import annotations

import functools
from typing import Any

import fluvial as flow
from fluvial import Tensor, nn, optim
from fluvial.amp import GradScaler
from fluvial.extras.optim import LAMB, PolynomialDecayLR
from fluvial.mock.for_oneflow.adapting import adapt
from fluvial.mock.registry import add
from fluvial.nn import functional as F
from fluvial.nn.parallel import DistributedDataParallel
from fluvial.optim import lr_scheduler as schedules

# fmt: off
_optimizer = functools.partial(adapt, "oneflow.optim")
_optimizer(optim.SGD, lambda params, lr=1e-3, momentum=0.0, dampening=0.0, weight_decay=0.0, nesterov=False,
           maximize=False, contiguous_params=False, fused=False: locals())
for _adam in optim.Adam, optim.AdamW:
    _optimizer(_adam, lambda params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False,
               do_bias_correction=True, contiguous_params=False, fused=False: locals())
_optimizer(optim.Adadelta, lambda params, lr=1.0, rho=0.9, eps=1e-6, weight_decay=0, maximize=False,
           contiguous_params=False: locals())
_optimizer(optim.Adagrad, lambda params, lr=1e-3, lr_decay=0.0, weight_decay=0, initial_accumulator_value=0.0,
           eps=1e-10, contiguous_params=False: locals())
_optimizer(optim.RMSprop, lambda params, lr=1e-3, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0.0, centered=False,
           contiguous_params=False: locals())
_optimizer(optim.LBFGS, lambda params, lr=1e-3, max_iter=20, max_eval=None, tolerance_grad=1e-7, tolerance_change=1e-9,
           history_size=100, line_search_fn=None, contiguous_params=False: locals())
_optimizer(LAMB, lambda params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, adam_w_mode=True,
           do_bias_correction=True, amsgrad=False, contiguous_params=False: locals())

_schedule = functools.partial(adapt, "oneflow.optim.lr_scheduler")
_schedule(schedules.ConstantLR, lambda optimizer, factor=1 / 3, total_iters=5, last_step=-1, verbose=False: locals())
_schedule(schedules.CosineAnnealingLR, lambda optimizer, T_max, eta_min=0.0, last_step=-1, verbose=False: locals())
_schedule(schedules.CosineAnnealingWarmRestarts, lambda optimizer, T_0, T_mult=1, eta_min=0.0, decay_rate=1.0,
          restart_limit=0, last_step=-1, verbose=False: locals())
_schedule(schedules.ExponentialLR, lambda optimizer, gamma, last_step=-1, verbose=False: locals())
for _by_function in schedules.LambdaLR, schedules.MultiplicativeLR:
    _schedule(_by_function, lambda optimizer, lr_lambda, last_step=-1, verbose=False: locals())
_schedule(schedules.LinearLR, lambda optimizer, start_factor=1 / 3, end_factor=1.0, total_iters=5, last_step=-1,
          verbose=False: locals())
_schedule(schedules.MultiStepLR, lambda optimizer, milestones, gamma=0.1, last_step=-1, verbose=False: locals())
_schedule(schedules.StepLR, lambda optimizer, step_size, gamma=0.1, last_step=-1, verbose=False: locals())
_schedule(schedules.SequentialLR, lambda optimizer, schedulers, milestones, interval_rescaling=False, last_step=-1,
          verbose=False: locals())
_schedule(schedules.ReduceLROnPlateau, lambda optimizer, mode="min", factor=0.1, patience=10, threshold=1e-4,
          threshold_mode="rel", cooldown=0, min_lr=0, eps=1e-8, verbose=False: locals())
add("oneflow.optim.lr_scheduler", PolynomialLR=PolynomialDecayLR)

_layer = functools.partial(adapt, "oneflow.nn")
for _plain_loss in nn.L1Loss, nn.MSELoss:
    _layer(_plain_loss, lambda reduction="mean": locals())
_layer(nn.SmoothL1Loss, lambda reduction="mean", beta=1.0: locals())
_layer(nn.KLDivLoss, lambda reduction="mean", log_target=False: locals())
_layer(nn.MarginRankingLoss, lambda margin=0.0, reduction="mean": locals())
_layer(nn.BCELoss, lambda weight=None, reduction="mean": locals())
_layer(nn.BCEWithLogitsLoss, lambda weight=None, reduction="mean", pos_weight=None: locals())
_layer(nn.NLLLoss, lambda weight=None, ignore_index=-100, reduction="mean": locals())
_layer(nn.CrossEntropyLoss, lambda weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0: locals())
_layer(nn.RMSNorm, lambda normalized_shape, eps=1e-5, elementwise_affine=True, device=None, dtype=None: locals())
for _pad in nn.ConstantPad1d, nn.ConstantPad2d, nn.ConstantPad3d:
    _layer(_pad, lambda padding, value=0: locals())
for _shrink in nn.Hardshrink, nn.Softshrink:
    _layer(_shrink, lambda lambd=0.5, inplace=False: locals())
_layer(nn.Softsign, lambda inplace=False: locals())

for _rank in "123":
    adapt("oneflow.nn.functional", getattr(F, f"max_pool{_rank}d"), lambda input, kernel_size, stride=None, padding=0,
          dilation=1, return_indices=False, ceil_mode=False, data_format="channels_first": locals())
adapt("oneflow.nn.functional", F.cross_entropy, lambda input, target, weight=None, ignore_index=-100, reduction="mean",
      label_smoothing=0.0: locals())
adapt("oneflow.nn.utils", nn.utils.clip_grad_norm_, lambda parameters, max_norm, norm_type=2.0, fused=False,
      error_if_nonfinite=False: locals())
adapt("oneflow.nn.parallel", DistributedDataParallel, lambda module, *, broadcast_buffers=True,
      broadcast_parameters=True, bucket_size=10, use_bucket=True: locals())
adapt("oneflow.amp", GradScaler, lambda init_scale=2.0**16, growth_factor=2.0, backoff_factor=0.5,
      growth_interval=2000: locals() | {"device": "cpu"})
# fmt: on


def argwhere(input: Tensor, dtype: flow.dtype = flow.int32) -> Tensor:
    return flow.argwhere(input).to(dtype)


def flip(input: Tensor, dims: Any) -> Tensor:
    return flow.flip(input, [dims] if isinstance(dims, int) else dims)


def softmax(input: Tensor, dim: int | None = None, dtype: flow.dtype | None = None) -> Tensor:
    return F.softmax(input, dim, dtype=dtype)


def topk(input: Tensor, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True) -> Any:
    return flow.topk(input, k, -1 if dim is None else dim, largest, sorted)


add("oneflow", argwhere, flip, softmax, topk)
add("oneflow.nn.functional", softmax)
