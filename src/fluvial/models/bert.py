"""BERT (Devlin et al., 2018), as one model for every layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.parallel import ParallelPlan, TransformerLayer, VocabParallelEmbedding


@dataclass(frozen=True)
class BERTConfig:
    """The defaults are those of BERT-base.

    >>> BERTConfig(layers=6).width
    768
    """

    vocab_size: int = 30522
    context: int = 512
    segments: int = 2
    layers: int = 12
    heads: int = 12
    width: int = 768
    hidden: int = 3072
    dropout: float = 0.1
    layer_norm_eps: float = 1e-12


class BERT(nn.Module):
    """An encoder of text. It gives a vector for each token, and a pooled one for each sequence.

    >>> model = BERT(BERTConfig(vocab_size=10, layers=1, heads=2, width=4, hidden=8))
    >>> [list(x.shape) for x in model(flow.tensor([[1, 2, 3]]))]
    [[1, 3, 4], [1, 4]]
    """

    def __init__(self, config: BERTConfig) -> None:
        super().__init__()
        self.config, self.plan, width, eps = config, ParallelPlan(), config.width, config.layer_norm_eps
        self.token_embedding = VocabParallelEmbedding(config.vocab_size, width)
        self.position_embedding = nn.Embedding(config.context, width)
        self.segment_embedding = nn.Embedding(config.segments, width)
        self.embedding_norm, self.dropout = nn.LayerNorm(width, eps), nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(
            TransformerLayer(
                width, config.heads, config.hidden, dropout=config.dropout, layer_norm_eps=eps, norm_first=False
            )
            for _ in range(config.layers)
        )
        self.pooler = nn.Linear(width, width)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.normal_(parameter, std=0.02)

    def parallelize(self, plan: ParallelPlan) -> Self:
        """Spread the model as `plan` says, in place. Call it on every rank, before making the optimizer."""
        self.plan, stages = plan, plan.stages(len(self.layers))
        for part in self.token_embedding, self.position_embedding, self.segment_embedding, self.embedding_norm:
            plan.place(part, stages[0])
        for layer, stage in zip([*self.layers, self.pooler], [*stages, stages[-1]]):
            plan.place(layer, stage)
        return self

    def forward(
        self, tokens: Tensor, mask: Tensor | None = None, segments: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """All are [batch, position]. `mask` is 0 on padding, and `segments` tells which sentence a token is in."""
        if tokens.ndim != 2 or not 0 < tokens.shape[1] <= self.config.context:
            raise ValueError(
                f"BERT: expected [batch, up to {self.config.context}] tokens, but got {list(tokens.shape)}."
            )
        stages, on = self.plan.stages(len(self.layers)), self.plan.activations
        x = self.token_embedding(on(tokens, stages[0])) + self.position_embedding.weight[: tokens.shape[1]]
        x = x + self.segment_embedding(on(flow.zeros_like(tokens) if segments is None else segments, stages[0]))
        x = self.dropout(self.embedding_norm(x))
        for layer, stage in zip(self.layers, stages):
            x = layer(on(x, stage), mask=None if mask is None else on(mask, stage)[:, None, None] != 0)
        return x, self.pooler(x[:, 0]).tanh()
