"""The network ops and initializers of OneFlow 0.4, with their old arguments. They run eagerly."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import fluvial as flow
from fluvial import Tensor, extras
from fluvial.extras.quantization import FakeQuantization, MinMaxObserver
from fluvial.mock.for_oneflow.adapting import old, same, seeded, stream
from fluvial.nn import functional as F
from fluvial.nn import init


def _bordered(x: Tensor, padding: Any, *window: Any) -> Tensor:
    if not isinstance(padding, str):
        return extras.pad(x, [(0, 0)] * (x.ndim - len(padding)) + list(padding))
    kind = "SAME_UPPER" if padding.upper() == "SAME" else padding.upper()
    return x if kind == "VALID" else extras.same_padding(x, kind, "NC" + "DHW"[2 - x.ndim :], *window)


def _pool(kind: str, rank: int) -> Callable[..., Tensor]:
    def pooled(
        input: Tensor, ksize: Any, strides: Any, padding: Any, data_format: str = "", ceil_mode: bool = False
    ) -> Tensor:
        if data_format.endswith("C"):
            return pooled(input.movedim(-1, 1), ksize, strides, padding, "", ceil_mode).movedim(1, -1)
        pool = functools.partial(getattr(F, f"{kind}_pool{rank}d"), kernel_size=ksize, stride=strides)
        x, is_real = (_bordered(each, padding, ksize, strides, 1) for each in (input, flow.ones_like(input)))
        if kind == "max":
            return pool(x.where(is_real > 0, -math.inf), ceil_mode=ceil_mode)
        return pool(x, ceil_mode=ceil_mode) / pool(is_real, ceil_mode=ceil_mode)

    return pooled


def _convolution(rank: int) -> Callable[..., Tensor]:
    def convolved(
        input: Tensor,
        filters: Tensor,
        strides: Any,
        padding: Any,
        data_format: str = "",
        dilations: Any = None,
        groups: int = 1,
    ) -> Tensor:
        if data_format.endswith("C"):
            input, filters = input.movedim(-1, 1), filters.movedim(-1, 1)
            return convolved(input, filters, strides, padding, "", dilations, groups).movedim(1, -1)
        x = _bordered(input, padding, filters.shape[2:], strides, dilations or 1)
        return getattr(F, f"conv{rank}d")(x, filters, None, strides, 0, dilations or 1, groups)

    return convolved


def _torch_conv2d_transpose(
    value: Tensor,
    filter: Tensor,
    output_padding: Any,
    strides: Any,
    padding_needed: Sequence[int],
    dilations: Any = None,
) -> Tensor:
    full = F.conv_transpose2d(value, filter, None, strides, 0, output_padding, dilation=dilations or 1)
    return extras.pad(full, [(0, 0), (0, 0), *((-(total // 2), total // 2 - total) for total in padding_needed)])


def _batch_normalization(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    offset: Any = None,
    scale: Any = None,
    variance_epsilon: float = 1e-5,
    axis: int = 1,
) -> Tensor:
    return F.batch_norm(x.movedim(axis, 1), mean, variance, scale, offset, eps=variance_epsilon).movedim(1, axis)


def _layer_norm(
    inputs: Tensor,
    gamma: Any = None,
    beta: Any = None,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    if any(x is not None and x.shape != inputs.shape[begin_params_axis:] for x in (gamma, beta)):
        raise RuntimeError(f"layer_norm: gamma and beta must be {list(inputs.shape[begin_params_axis:])}.")
    normalized = F.layer_norm(inputs, inputs.shape[begin_norm_axis:], eps=epsilon)
    return normalized * (1 if gamma is None else gamma) + (0 if beta is None else beta)


def _min_max_observer(
    input: Tensor,
    quantization_bit: int = 8,
    quantization_scheme: str = "symmetric",
    quantization_formula: str = "google",
    per_layer_quantization: bool = True,
) -> Any:
    return MinMaxObserver(quantization_formula, quantization_bit, quantization_scheme, per_layer_quantization)(input)


def _fake_quantization(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quantization_bit: int = 8,
    quantization_scheme: str = "symmetric",
    quantization_formula: str = "google",
) -> Any:
    return FakeQuantization(quantization_formula, quantization_bit, quantization_scheme)(input, scale, zero_point)


def _softmax_grad(y: Tensor, dy: Tensor, axis: int | None = None) -> Tensor:
    return y * (dy - (y * dy).sum(-1 if axis is None else axis, keepdim=True))


def _random_mask_like(like: Tensor, rate: float, seed: int | None = None, noise_shape: Any = None) -> Tensor:
    return extras.random_mask_like(like, rate, noise_shape, generator=stream(seed))


def _dropout(x: Tensor, rate: float, noise_shape: Any = None, seed: int | None = None) -> Tensor:
    return x * _random_mask_like(x, rate, seed, noise_shape) * (1 / (1 - rate) if rate < 1 else 0.0)


def _pixel_shuffle(input: Tensor, h_upscale_factor: int, w_upscale_factor: int) -> Any:
    return flow.nn.PixelShuffle(None, h_upscale_factor, w_upscale_factor)(input)


_NETWORK = """bias_add compat_conv2d conv2d_transpose ctc_greedy_decoder fused_bias_add_gelu moments
    sigmoid_cross_entropy_with_logits softmax_cross_entropy_with_logits sparse_cross_entropy swish"""

same("oneflow.nn", extras, _NETWORK)
old(
    "oneflow.nn",
    sparse_softmax_cross_entropy_with_logits=extras.sparse_softmax_cross_entropy,
    distributed_sparse_softmax_cross_entropy_with_logits=extras.sparse_softmax_cross_entropy,
    fused_self_attention_query_mul_key_and_value=extras.fused_self_attention,
    fused_bias_add_dropout=seeded(extras.fused_bias_add_dropout),
    random_mask_like=_random_mask_like,
    batch_normalization=_batch_normalization,
    layer_norm=_layer_norm,
    dropout=_dropout,
    leaky_relu=lambda x, alpha=0.2: F.leaky_relu(x, alpha),
    mish=lambda x: F.mish(x),
    softmax_grad=_softmax_grad,
    torch_conv2d_transpose=_torch_conv2d_transpose,
    PixelShufflev2=_pixel_shuffle,
    **{f"conv{rank}d": _convolution(rank) for rank in (1, 2, 3)},
    **{f"{kind}_pool{rank}d": _pool(kind, rank) for kind in ("avg", "max") for rank in (1, 2, 3)},
)
old("oneflow.quantization", min_max_observer=_min_max_observer, fake_quantization=_fake_quantization)
old(
    "oneflow",
    ctc_loss=F.ctc_loss,
    smooth_l1_loss=lambda prediction, label, beta=1.0: F.smooth_l1_loss(prediction, label, reduction="none", beta=beta),
    softmax_grad=_softmax_grad,
    # An initializer fills the tensor that it is called with.
    constant_initializer=lambda value=0: functools.partial(init.constant_, val=value),
    zeros_initializer=lambda: init.zeros_,
    ones_initializer=lambda: init.ones_,
    empty_initializer=lambda: lambda tensor: tensor,
    random_uniform_initializer=lambda minval=0, maxval=1: functools.partial(init.uniform_, a=minval, b=maxval),
    random_normal_initializer=lambda mean=0.0, stddev=1.0: functools.partial(init.normal_, mean=mean, std=stddev),
    variance_scaling_initializer=lambda *args, **kwargs: lambda x: extras.variance_scaling_(x, *args, **kwargs),
)
