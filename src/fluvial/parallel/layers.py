"""Layers that say how tensor parallelism splits them. `ParallelPlan.place` does so; until then they are ordinary ones.

Ops choose their layouts greedily, so these layers pin theirs. A pair of them makes one all-reduce each way.
"""

from __future__ import annotations

from collections.abc import Callable

from fluvial import nn, ops
from fluvial.core.tensor import Tensor
from fluvial.distributed.sbp import broadcast, partial_sum, split
from fluvial.nn import functional as F


def _entering(x: Tensor) -> Tensor:
    """Before split heads, hidden units or words: each rank's share of the gradient is added up here."""
    return x.to_global(grad_sbp=x.sbp) if x.is_global else x


def _leaving(y: Tensor) -> Tensor:
    """After them: each rank's share of the output is added up here."""
    return y.to_global(sbp=[broadcast if sbp == partial_sum else sbp for sbp in y.sbp]) if y.is_global else y


class _SplitOutputs(nn.Linear):
    split_dims = {"weight": 0, "bias": 0}


class ColumnParallelLinear(_SplitOutputs):
    """`nn.Linear`, of whose output features each rank computes some.

    >>> ColumnParallelLinear(2, 6)(flow.ones(2)).shape
    fluvial.Size([6])
    """

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(_entering(input))


class RowParallelLinear(nn.Linear):
    """`nn.Linear`, of whose input features each rank takes some. It follows a `ColumnParallelLinear`.

    >>> RowParallelLinear(6, 2)(flow.ones(6)).shape
    fluvial.Size([2])
    """

    split_dims = {"weight": 1}

    def forward(self, input: Tensor) -> Tensor:
        return _leaving(super().forward(input))


class VocabParallelEmbedding(nn.Embedding):
    """`nn.Embedding`, of whose rows each rank holds some.

    >>> table = VocabParallelEmbedding(10, 2)
    >>> table.logits(table(flow.tensor([3]))).shape
    fluvial.Size([1, 10])
    """

    split_dims = {"weight": 0}

    def forward(self, input: Tensor) -> Tensor:
        return _leaving(super().forward(input))

    def logits(self, hidden: Tensor) -> Tensor:
        """A tied output layer, on `hidden`'s stage. Its result is split as the rows are."""
        return F.linear(_entering(hidden), self.weight.to_global(hidden.placement) if hidden.is_global else self.weight)


class VocabParallelCrossEntropyLoss(nn.CrossEntropyLoss):
    """`nn.CrossEntropyLoss` with the classes last, as in [batch, position, vocab]. Split logits are never gathered.

    A local `target` is the whole, on every rank.

    >>> VocabParallelCrossEntropyLoss(reduction="none")(flow.zeros(1, 2, 4), flow.tensor([[3, -100]]))
    tensor([[1.3863, 0.0000]])
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if input.is_local:
            return self._loss(input, target)
        whole = [broadcast] * len(input.sbp)
        target = ops.tensor(target, placement=input.placement, sbp=whole) if target.is_local else target
        loss = self._loss(input, target.to_global(input.placement))
        like_batch = [sbp if sbp in map(split, range(loss.ndim)) else broadcast for sbp in input.sbp]
        return loss.to_global(sbp=like_batch)

    def _loss(self, input: Tensor, target: Tensor) -> Tensor:
        if input.ndim > 2:
            input, target = input.movedim(-1, 1), target.movedim(-1, 1) if target.ndim == input.ndim else target
        return super().forward(input, target)


class MLP(nn.Module):
    """Two linear layers, whose hidden units are split. `dropout` applies to those.

    >>> MLP(2, 8)(flow.ones(3, 2)).shape
    fluvial.Size([3, 2])
    """

    def __init__(
        self, width: int, hidden: int, activation: Callable[[Tensor], Tensor] = F.gelu, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.up, self.down = ColumnParallelLinear(width, hidden), RowParallelLinear(hidden, width)
        self.activation, self.dropout = activation, nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))


class Attention(nn.Module):
    """Multi-head attention on [batch, position, width], whose heads are split. `dropout` applies to its weights.

    `key` defaults to `query`, and `value` to `key`. `mask` is as for `scaled_dot_product_attention`: true keeps.

    >>> Attention(4, heads=2)(flow.ones(1, 3, 4), flow.ones(1, 5, 4)).shape
    fluvial.Size([1, 3, 4])
    """

    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"Attention: `heads` must divide `width`, but got {heads} and {width}.")
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value = (_SplitOutputs(width, width) for _ in range(3))
        self.out = RowParallelLinear(width, width)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        key = query if key is None else key
        inputs = query, key, key if value is None else value
        pinned = {x: _entering(x) for x in dict.fromkeys(inputs)}  # an input that is used twice is summed once
        q, k, v = (
            project(pinned[x]).unflatten(-1, (self.heads, -1)).transpose(-3, -2)
            for project, x in zip((self.query, self.key, self.value), inputs)
        )
        attended = F.scaled_dot_product_attention(q, k, v, mask, self.dropout * self.training, is_causal)
        return self.out(attended.transpose(-3, -2).flatten(-2))


class TransformerLayer(nn.Module):
    """Self-attention, then attention to a `memory` if `is_decoder`, then an MLP, each on a residual branch.

    `positions` and `memory_positions` are added to the queries and keys, but not to the values, as in DETR. `dropout`
    applies to the attention weights and to each branch's output, and `mlp_dropout` to the hidden units.

    >>> TransformerLayer(4, heads=2, hidden=8)(flow.ones(1, 3, 4), is_causal=True).shape
    fluvial.Size([1, 3, 4])
    """

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        *,
        dropout: float = 0.0,
        mlp_dropout: float = 0.0,
        activation: Callable[[Tensor], Tensor] = F.gelu,
        layer_norm_eps: float = 1e-5,
        norm_first: bool = True,
        is_decoder: bool = False,
    ) -> None:
        super().__init__()
        self.norm_first, self.is_decoder, self.dropout = norm_first, is_decoder, nn.Dropout(dropout)
        self.attention, self.attention_norm = Attention(width, heads, dropout), nn.LayerNorm(width, layer_norm_eps)
        if is_decoder:
            self.cross_attention = Attention(width, heads, dropout)
            self.cross_attention_norm = nn.LayerNorm(width, layer_norm_eps)
        self.mlp, self.mlp_norm = MLP(width, hidden, activation, mlp_dropout), nn.LayerNorm(width, layer_norm_eps)

    def forward(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        positions: Tensor | None = None,
        memory_positions: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        if (memory is not None) != self.is_decoder:
            raise ValueError(
                "TransformerLayer: a layer with `is_decoder=True` needs a `memory`, and no other takes one."
            )

        def attend(h: Tensor) -> Tensor:
            return self.attention(_plus(h, positions), value=h, mask=mask, is_causal=is_causal)

        x = self._residual(x, attend, self.attention_norm)
        if memory is not None:
            keys = _plus(memory, memory_positions)
            x = self._residual(
                x,
                lambda h: self.cross_attention(_plus(h, positions), keys, memory, memory_mask),
                self.cross_attention_norm,
            )
        return self._residual(x, self.mlp, self.mlp_norm)

    def _residual(self, x: Tensor, branch: Callable[[Tensor], Tensor], norm: nn.Module) -> Tensor:
        return x + self.dropout(branch(norm(x))) if self.norm_first else norm(x + self.dropout(branch(x)))


def _plus(x: Tensor, positions: Tensor | None) -> Tensor:
    return x if positions is None else x + positions
