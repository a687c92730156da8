"""Attention in blocks, so that memory stays linear in the sequence length (Dao et al., FlashAttention, 2022).

Scores are held transposed: a row for each key, and a lane for each query. A softmax then needs no sums across lanes.
"""

from fluvial.kernels.attention.backward import plan_attention_grad
from fluvial.kernels.attention.forward import plan_attention

__all__ = ["plan_attention", "plan_attention_grad"]
