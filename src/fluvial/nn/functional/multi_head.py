"""Attention with several heads, between projections."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn.functional.attention import scaled_dot_product_attention
from fluvial.nn.functional.dropouts import dropout
from fluvial.nn.functional.layers import FailedAssertion, linear
from fluvial.nn.functional.padding import pad

__all__ = ["multi_head_attention_forward"]

_Pair = tuple[Tensor | None, Tensor | None]  # something of the keys, and the same of the values


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for inputs of [length, batch, features] or [length, features].

    `static_k` and `static_v`, of [batch * heads, length, features of a head], replace the projected keys and values.

    >>> x, weight = flow.ones(2, 4), flow.ones(12, 4)
    >>> multi_head_attention_forward(x, x, x, 4, 2, weight, None, None, None, False, 0.0, flow.eye(4), None)[1][0]
    tensor([0.5000, 0.5000])
    """
    weights = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else [in_proj_weight]
    joined, attention = attend(
        projected(query, key, value, embed_dim_to_check, weights, in_proj_bias),
        num_heads,
        learned=(bias_k, bias_v),
        static=(static_k, static_v),
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        masks=(attn_mask, key_padding_mask),
        is_causal=is_causal,
        need_weights=need_weights,
        average=average_attn_weights,
    )
    return linear(joined, out_proj_weight, out_proj_bias), attention


def projected(
    query: Tensor, key: Tensor, value: Tensor, width: int, weights: Sequence[Tensor | None], bias: Tensor | None
) -> Sequence[Tensor]:
    """Queries, keys and values. `weights` is one matrix for all three, or one for each."""
    q, k, v = tensor_argument(query), tensor_argument(key), tensor_argument(value)
    if q.ndim not in (2, 3) or not q.ndim == k.ndim == v.ndim or k.shape[:-1] != v.shape[:-1]:
        raise error(FailedAssertion, f"expected 2-d or 3-d inputs, with a value for each key, not {q}, {k} and {v}.")
    if q.shape[-1] != width:
        raise error(FailedAssertion, f"expected queries of {width} features, but got {q}.")
    matrices = [weight for weight in weights if weight is not None]
    shapes = [tensor_argument(weight).shape for weight in matrices]
    if len(matrices) != len(weights) or any(shape[:-1] != (3 * width // len(weights),) for shape in shapes):
        raise error(FailedAssertion, f"expected {len(weights)} projection(s) to 3 * {width} features, not {shapes}.")
    if len(matrices) == 1 and query is key is value:
        return linear(query, matrices[0], bias).split([width] * 3, -1)
    biases = (None,) * 3 if bias is None else bias.split([width] * 3)
    return list(
        map(linear, (query, key, value), matrices[0].split([width] * 3) if len(matrices) == 1 else matrices, biases)
    )


def attend(
    inputs: Sequence[Tensor],
    heads: int,
    *,
    learned: _Pair,
    static: _Pair = (None, None),
    add_zero_attn: bool,
    dropout_p: float,
    masks: tuple[Tensor | None, Tensor | None],
    is_causal: bool,
    need_weights: bool,
    average: bool,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The heads' results side by side, and their weights. `masks` are the one for attention and the one for padding."""
    width, is_length_first = inputs[0].shape[-1], inputs[0].ndim == 3 and not batch_first
    if heads <= 0 or not width or width % heads:
        raise error(FailedAssertion, f"{width} features cannot be divided among {heads} heads.")
    if is_causal and masks[0] is None:
        raise error(RuntimeError, "is_causal only describes attn_mask. Pass the causal mask too.")
    has_learned = learned[0] is not None
    if has_learned != (learned[1] is not None) or (has_learned and any(x is not None for x in static)):
        raise error(FailedAssertion, "bias_k and bias_v go together, and not with static_k or static_v.")

    q, k, v = (x.unflatten(-1, (heads, width // heads)) for x in inputs)
    q, k, v = (x.permute(1, 2, 0, 3) if is_length_first else x.transpose(-3, -2) for x in (q, k, v))
    k, v = (x if given is None else _static(given, q) for x, given in zip((k, v), static))
    if k.shape != v.shape or q.shape[:-2] != k.shape[:-2]:
        shapes = [list(x.shape) for x in inputs]
        raise error(RuntimeError, f"the batches, and the lengths of keys and values, must match, but got {shapes}.")
    mask, length = _mask(q, k, *masks), k.shape[-2]
    k, v = (_extended(x, extra, add_zero_attn) for x, extra in zip((k, v), learned))
    if mask is not None and k.shape[-2] != length:
        mask, is_causal = pad(mask, (0, k.shape[-2] - length)), False

    weights = None
    if need_weights:
        weights = dropout(_attention_weights(q, k, mask), dropout_p)
        results, weights = weights @ v, weights.mean(-3) if average else weights
    elif is_causal and masks[1] is None:
        results = scaled_dot_product_attention(q, k, v, None, dropout_p, is_causal=True)
    else:
        results = scaled_dot_product_attention(q, k, v, mask, dropout_p)
    return (results.permute(2, 0, 1, 3) if is_length_first else results.transpose(-3, -2)).flatten(-2), weights


def _static(given: Tensor, q: Tensor) -> Tensor:
    count, size = q.shape[:-2].numel(), q.shape[-1]
    if tensor_argument(given).ndim != 3 or given.shape[::2] != (count, size):
        raise error(FailedAssertion, f"static keys and values must be [{count}, S, {size}], not {list(given.shape)}.")
    return given.unflatten(0, q.shape[:-2])


def _extended(x: Tensor, learned: Tensor | None, add_zeros: bool) -> Tensor:
    """Keys or values, followed by the learned one and the one of zeros."""
    if learned is not None:
        x = ops.cat([x, learned.reshape(x.shape[-3], 1, x.shape[-1]).expand(*x.shape[:-2], 1, -1)], -2)
    return pad(x, (0, 0, 0, 1)) if add_zeros else x


def _mask(q: Tensor, k: Tensor, attn_mask: Tensor | None, padding: Tensor | None) -> Tensor | None:
    """One mask to add to scores of [..., heads, queries, keys]."""
    grid, mask = (q.shape[-2], k.shape[-2]), None
    if attn_mask is not None:
        per_head, shape = (q.shape[:-2].numel(), *grid), tensor_argument(attn_mask).shape
        if shape not in (grid, per_head):
            kind = RuntimeError if len(shape) == 2 or (len(shape), q.ndim) == (3, 4) else FailedAssertion
            raise error(kind, f"attn_mask must be {grid} or {per_head}, but is {shape}.")
        mask = _additive(attn_mask, q.dtype)
        mask = mask if mask.ndim == 2 else mask.unflatten(0, q.shape[:-2])
    if padding is not None:
        if tensor_argument(padding).shape != (expected := (*q.shape[:-3], k.shape[-2])):
            raise error(FailedAssertion, f"key_padding_mask must be {expected}, but is {tuple(padding.shape)}.")
        padding = _additive(padding, q.dtype)[..., None, None, :]
        mask = padding if mask is None else mask + padding
    return mask


def _additive(mask: Tensor, dtype: DType) -> Tensor:
    if mask.dtype is dtypes.bool:
        return ops.where(mask, -math.inf, 0.0).to(dtype)
    if not mask.dtype.is_floating_point:
        raise error(FailedAssertion, f"a mask must be boolean or floating point, but is {mask.dtype}.")
    return mask.to(dtype)


@fused
def _attention_weights(q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
    scores = q * q.shape[-1] ** -0.5 @ k.mT
    if mask is None:
        return scores.softmax(-1)
    is_blind = (mask == -math.inf).all(-1, keepdim=True)
    return (scores + mask.masked_fill(is_blind, 0)).softmax(-1).masked_fill(is_blind, 0)
