"""Scaled dot-product attention."""

from __future__ import annotations

import math

from fluvial.autograd.static import fused, is_decomposed
from fluvial.core.autocasting import autocast_low
from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.steps import contiguous_strides
from fluvial.nn.functional.dropouts import dropout
from fluvial.ops.arguments import widened
from fluvial.ops.arrays.reductions import peak_of
from fluvial.ops.random import next_key
from fluvial.primitives.attention import attention, dropped_attention, scores
from fluvial.primitives.creation import blank_like, key_like, positions
from fluvial.primitives.joining import concatenate
from fluvial.primitives.logic import choose
from fluvial.primitives.matmul import check_same_dtype

__all__ = ["scaled_dot_product_attention"]


@autocast_low
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`. A boolean mask says which keys take part.

    A query with no key to attend to gives zeros:

    >>> x = flow.ones(1, 2)
    >>> scaled_dot_product_attention(x, x, x, flow.tensor([[False]]))
    tensor([[0., 0.]])
    """
    q, k, v = metas = tensor_argument(query), tensor_argument(key), tensor_argument(value)
    check_same_dtype(*metas)
    if min(q.ndim, k.ndim, v.ndim) < 2 + bool(enable_gqa) or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise error(RuntimeError, f"expected [..., L, E], [..., S, E] and [..., S, F], but got {q}, {k} and {v}.")
    if not q.dtype.is_floating_point or not 0 <= dropout_p <= 1:
        raise error(RuntimeError, f"expected floats and a dropout_p in [0, 1], but got {q.dtype} and {dropout_p}.")
    if enable_gqa:
        key, value = (_repeat_heads(x, q.shape[-3]) for x in (key, value))
    operands = [query, key, value]
    batch = q.shape[:-2]
    if key.shape[:-2] != batch or value.shape[:-2] != batch:
        batch = broadcast_shapes(*(x.shape[:-2] for x in operands))
        operands = [x.expand(*batch, *x.shape[-2:]) for x in operands]
    if attn_mask is not None:
        operands.append(_additive(attn_mask, query).expand(*batch, q.shape[-2], k.shape[-2]))
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else float(scale)
    causal, rate = bool(is_causal), float(dropout_p)
    if is_decomposed("scaled_dot_product_attention"):
        return _formula(operands, causal, scale, rate)
    if rate and 0 not in (whole := (*batch, q.shape[-2], k.shape[-2])):
        operands.insert(3, _draws(blank_like(query, attributes=((*batch, 1, 1),)), contiguous_strides(whole)))
        return dropped_attention(*operands, attributes=(causal, scale, rate))[0]
    return attention(*operands, attributes=(causal, scale))[0]


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    own = x.shape[-3]
    if not own or heads % own:
        raise error(RuntimeError, f"the {heads} query heads cannot be shared evenly among {own} key or value heads.")
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // own, -1, -1).flatten(-4, -3)


def _additive(mask: Tensor, query: Tensor) -> Tensor:
    if tensor_argument(mask).dtype is dtypes.bool:
        return choose(mask, 0.0, -math.inf).to(query.dtype)
    if mask.dtype not in (query.dtype, dtypes.float32):
        raise error(RuntimeError, f"attn_mask must be boolean or {query.dtype}, but is {mask.dtype}.")
    # In 16 bits, float32's lowest number would become -inf, and hide a row that it only flattens.
    return mask.to(query.dtype) if query.dtype is dtypes.float64 else mask


@fused
def _draws(matrices: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Where each matrix of scores lies in the random stream: just where `dropout` of the whole tensor would put it."""
    keys = (key_like(key, matrices) for key in next_key(matrices))
    return concatenate(*keys, positions(matrices, attributes=(strides,)), attributes=(-1,))


def _formula(operands: list[Tensor], causal: bool, scale: float, p: float) -> Tensor:
    q, k, v, *masks = operands
    x = scores(widened(q), widened(k), masks[0] if masks else None, causal, scale)
    peak = peak_of(x, -1)
    weights = (x - choose(peak == -math.inf, 0, peak)).exp()
    total = weights.sum(-1, keepdim=True)
    return (dropout(weights * (1 / choose(total == 0, 1, total)), p) @ widened(v)).to(q.dtype)
