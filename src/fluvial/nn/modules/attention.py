"""Multi-head attention."""

from __future__ import annotations

import math

from fluvial.autograd.static import fused
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn import init
from fluvial.nn.modules.linear import Linear, Where, add_parameters
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter
from fluvial.ops import cat, where

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends with `num_heads` heads, and projects the result.

    Inputs are [length, batch, features], or batch first, or have no batch. True in a mask *forbids* attention. A query
    that may attend to nothing gets weights of zero.

    >>> x = flow.ones(3, 4)
    >>> output, weights = MultiheadAttention(4, 2)(x, x, x, key_padding_mask=flow.tensor([False, False, True]))
    >>> weights[0].tolist()
    [0.5, 0.5, 0.0]
    """

    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            kind = ValueError if min(embed_dim, num_heads) <= 0 else AssertionError
            raise kind(f"MultiheadAttention: {embed_dim} features cannot be divided among {num_heads} heads.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        is_packed = self._qkv_same_embed_dim = self.kdim == self.vdim == embed_dim
        widths = {"q_proj_weight": embed_dim, "k_proj_weight": self.kdim, "v_proj_weight": self.vdim}
        add_parameters(
            self,
            device,
            dtype,
            **{name: None if is_packed else (embed_dim, width) for name, width in widths.items()},
            in_proj_weight=(3 * embed_dim, embed_dim) if is_packed else None,
            in_proj_bias=(3 * embed_dim,) if bias else None,
            **dict.fromkeys(("bias_k", "bias_v"), (1, 1, embed_dim) if add_bias_kv else None),
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for initialise, tensors in (
            (init.xavier_uniform_, (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for tensor in tensors:
                if tensor is not None:
                    initialise(tensor)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the attention weights if they are needed. `is_causal` says that `attn_mask` is causal."""
        if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
            shapes = [list(x.shape) for x in (query, key, value)]
            raise AssertionError(f"MultiheadAttention: expected all 2-d or all 3-d inputs, but got {shapes}.")
        if is_causal and attn_mask is None:
            raise RuntimeError("MultiheadAttention: is_causal only describes attn_mask. Pass the causal mask too.")
        is_length_first = query.ndim == 3 and not self.batch_first
        q, k, v = (x.transpose(0, 1) if is_length_first else x for x in self._projected(query, key, value))
        if k.shape != v.shape or q.shape[:-2] != k.shape[:-2]:
            kind = AssertionError if k.shape != v.shape else RuntimeError
            shapes = [list(x.shape) for x in (query, key, value)]
            raise kind(f"MultiheadAttention: the batches, and the lengths of key and value, must match: {shapes}.")
        mask = self._mask(q, k, attn_mask, key_padding_mask)
        length = k.shape[-2]
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        if mask is not None and k.shape[-2] != length:
            mask, is_causal = F.pad(mask, (0, k.shape[-2] - length)), False
        q, k, v = (x.unflatten(-1, (self.num_heads, self.head_dim)).transpose(-3, -2) for x in (q, k, v))

        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = F.dropout(_attention_weights(q, k, mask), dropout)
            heads, weights = weights @ v, weights.mean(-3) if average_attn_weights else weights
        elif is_causal and key_padding_mask is None:
            heads = F.scaled_dot_product_attention(q, k, v, None, dropout, is_causal=True)
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        heads = heads.permute(2, 0, 1, 3) if is_length_first else heads.transpose(-3, -2)
        return self.out_proj(heads.flatten(-2)), weights

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if query.shape[-1] != self.embed_dim:
            raise AssertionError(f"MultiheadAttention: expected {self.embed_dim} features, not {query.shape[-1]}.")
        if packed is not None and query is key is value:
            return F.linear(query, packed, bias).chunk(3, -1)
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if packed is None else packed.chunk(3)
        return tuple(map(F.linear, (query, key, value), weights, (None,) * 3 if bias is None else bias.chunk(3)))

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, followed by the learned one and the one of zeros."""
        if learned is not None:
            x = cat([x, learned[0].expand(*x.shape[:-2], 1, -1)], -2)
        return F.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _mask(self, q: Tensor, k: Tensor, attn_mask: Tensor | None, padding: Tensor | None) -> Tensor | None:
        """One mask to add to scores of [..., heads, queries, keys]."""
        batch, grid, mask = q.shape[:-2], (q.shape[-2], k.shape[-2]), None
        if attn_mask is not None:
            per_head = batch.numel() * self.num_heads, *grid
            if attn_mask.shape not in (grid, per_head):
                shape = tuple(attn_mask.shape)
                raise RuntimeError(f"MultiheadAttention: attn_mask must be {grid} or {per_head}, but is {shape}.")
            mask = _additive(attn_mask, q.dtype)
            mask = mask if mask.ndim == 2 else mask.unflatten(0, (*batch, self.num_heads))
        if padding is not None:
            if padding.shape != k.shape[:-1]:
                expected, shape = tuple(k.shape[:-1]), tuple(padding.shape)
                raise AssertionError(f"MultiheadAttention: key_padding_mask must be {expected}, but is {shape}.")
            padding = _additive(padding, q.dtype)[..., None, None, :]
            mask = padding if mask is None else mask + padding
        return mask


def _additive(mask: Tensor, dtype: DType) -> Tensor:
    if mask.dtype is dtypes.bool:
        return where(mask, -math.inf, 0.0).to(dtype)
    if not mask.dtype.is_floating_point:
        raise AssertionError(f"MultiheadAttention: a mask must be boolean or floating point, but is {mask.dtype}.")
    return mask.to(dtype)


@fused
def _attention_weights(q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
    scores = q * q.shape[-1] ** -0.5 @ k.mT
    if mask is None:
        return scores.softmax(-1)
    is_blind = (mask == -math.inf).all(-1, keepdim=True)
    return (scores + mask.masked_fill(is_blind, 0)).softmax(-1).masked_fill(is_blind, 0)
