"""Multi-head attention."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import init
from fluvial.nn.functional.multi_head import attend, projected
from fluvial.nn.modules.linear import NonDynamicallyQuantizableLinear, Where, add_parameters
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import OptionalParameter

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

    in_proj_weight: OptionalParameter
    in_proj_bias: OptionalParameter
    bias_k: OptionalParameter
    bias_v: OptionalParameter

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
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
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
        packed = self.in_proj_weight
        weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight] if packed is None else [packed]
        joined, attention = attend(
            projected(query, key, value, self.embed_dim, weights, self.in_proj_bias),
            self.num_heads,
            learned=(self.bias_k, self.bias_v),
            add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout if self.training else 0.0,
            masks=(attn_mask, key_padding_mask),
            is_causal=is_causal,
            need_weights=need_weights,
            average=average_attn_weights,
            batch_first=self.batch_first,
        )
        return self.out_proj(joined), attention

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Tensor | None, int | None]:
        """One mask for self-attention over a batch-first `query`, and PyTorch's number for its kind.

        That is 1 for padding alone, and 2 for a mask of [batch, heads, length, length].
        """
        if attn_mask is None:
            return key_padding_mask, None if key_padding_mask is None else 1
        batch, length, _ = query.shape
        mask = attn_mask.unflatten(0, (batch, -1)) if attn_mask.ndim == 3 else attn_mask
        mask = mask if key_padding_mask is None else mask + key_padding_mask[:, None, None]
        return mask.expand(batch, self.num_heads, length, length), 2
