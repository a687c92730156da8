"""GPT-2's architecture, as one model for every layout."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeAlias

from fluvial import nn, ops
from fluvial.autograd import no_grad
from fluvial.distributed import sbp
from fluvial.distributed.placements import placement
from fluvial.nn import functional as F
from fluvial.parallel import MLP, ColumnParallelLinear, ParallelPlan, RowParallelLinear, VocabParallelEmbedding

if TYPE_CHECKING:
    from fluvial import Tensor
    from fluvial.core.generator import Generator

KeysAndValues: TypeAlias = "tuple[Tensor, Tensor]"  # each [batch, head, position, size]
Cache: TypeAlias = "tuple[KeysAndValues, ...]"  # one for each block


@dataclass(frozen=True)
class GPTConfig:
    """The defaults are those of the smallest GPT-2.

    >>> GPTConfig(layers=6).width
    768
    """

    vocab_size: int = 50257
    context: int = 1024  # the most positions that the model can attend to
    layers: int = 12
    heads: int = 12
    width: int = 768
    dropout: float = 0.1
    layer_norm_eps: float = 1e-5

    def __post_init__(self) -> None:
        if min(self.vocab_size, self.context, self.layers, self.heads, self.width) < 1 or self.width % self.heads:
            raise ValueError(f"GPTConfig: sizes must be positive, and `heads` must divide `width`, but got {self}.")


class Attention(nn.Module):
    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        self.heads = config.heads
        # Rows are ordered [head, q/k/v, size], so that a split of them keeps heads whole.
        self.qkv = ColumnParallelLinear(config.width, 3 * config.width)
        self.out = RowParallelLinear(config.width, config.width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, past: KeysAndValues | None) -> tuple[Tensor, KeysAndValues]:
        by_head = self.qkv(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
        q, k, v = by_head.chunk(3, -1)  # [batch, head, position, size]
        mask, count = None, x.shape[1]
        if past is not None:
            k, v = ops.cat([past[0], k], 2), ops.cat([past[1], v], 2)
            if count > 1:  # `is_causal` would line the queries up with the first keys, not the last
                mask = x.new_ones(count, k.shape[2]).tril(k.shape[2] - count).bool()
        rate = self.dropout.p if self.training else 0.0
        attended = F.scaled_dot_product_attention(q, k, v, mask, rate, is_causal=past is None)
        return self.dropout(self.out(attended.transpose(1, 2).flatten(2))), (k, v)


class Block(nn.Module):
    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width, config.layer_norm_eps)
        self.attention = Attention(config)
        self.mlp_norm = nn.LayerNorm(config.width, config.layer_norm_eps)
        self.mlp = MLP(config.width, 4 * config.width, nn.GELU("tanh"))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, past: KeysAndValues | None = None) -> tuple[Tensor, KeysAndValues]:
        attended, present = self.attention(self.attention_norm(x), past)
        x = x + attended
        return x + self.dropout(self.mlp(self.mlp_norm(x))), present


def _draw(scores: Tensor, top_k: int | None, top_p: float, generator: Generator | None) -> Tensor:
    if top_k is None and top_p == 1:
        return scores.softmax(-1).multinomial(1, generator=generator)
    scores, tokens = scores.topk(min(top_k or scores.shape[-1], scores.shape[-1]))
    chances = scores.softmax(-1)
    chances = chances * (chances.cumsum(-1) - chances < top_p)
    return tokens.gather(-1, chances.multinomial(1, generator=generator))


class GPT(nn.Module):
    """A decoder-only transformer, whose output layer shares the token embedding's weight.

    >>> model = GPT(GPTConfig(vocab_size=10, context=8, layers=1, heads=2, width=4))
    >>> logits, cache = model(flow.tensor([[1, 2, 3]]))
    >>> logits.shape, model(flow.tensor([[4]]), cache)[0].shape
    (fluvial.Size([1, 3, 10]), fluvial.Size([1, 1, 10]))
    """

    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        self.config = config
        self.token_embedding = VocabParallelEmbedding(config.vocab_size, config.width)
        self.position_embedding = nn.Embedding(config.context, config.width)
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.final_norm = nn.LayerNorm(config.width, config.layer_norm_eps)
        self.plan = ParallelPlan()
        self._stages: list[placement | None] = [None] * config.layers
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                # What is added to the residual stream starts smaller, so that the sum does not grow with depth.
                scale = 1 / math.sqrt(2 * config.layers) if name.endswith((".out", ".down")) else 1
                nn.init.normal_(module.weight, std=0.02 * scale)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def parallelize(self, plan: ParallelPlan) -> Self:
        """Spread the parameters as `plan` says, in place. Call it on every rank, before making the optimizer."""
        self.plan, self._stages = plan, plan.stages(self.config.layers)
        first, last = self._stages[0], self._stages[-1]
        parts = [self.token_embedding, self.position_embedding, *self.blocks, self.final_norm]
        for part, stage in zip(parts, [first, first, *self._stages, last]):
            plan.place(part, stage)
        return self

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> tuple[Tensor, Cache]:
        """The logits after each of `tokens`, [batch, position, vocab], and the keys and values of all positions so far.

        `tokens` is [batch, position], and follows the positions in `cache`. A parallel model takes a global tensor,
        or the whole batch on every rank.
        """
        start = cache[0][0].shape[2] if cache else 0
        if tokens.ndim != 2 or not 0 < tokens.shape[1] <= self.config.context - start:
            raise ValueError(
                f"GPT: expected tokens of shape [batch, position], but got {list(tokens.shape)}. With {start} cached"
                f" positions, a context of {self.config.context} has room for 1 to {self.config.context - start} more."
            )
        positions = self.position_embedding.weight[start : start + tokens.shape[1]]
        x = self.dropout(self.token_embedding(self.plan.activations(tokens, self._stages[0])) + positions)
        presents = []
        for block, stage, past in zip(self.blocks, self._stages, cache or [None] * len(self.blocks), strict=True):
            x, present = block(self.plan.activations(x, stage), past)
            presents.append(present)
        return self.token_embedding.logits(self.final_norm(x)), tuple(presents)

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The mean cross entropy of predicting each of `targets` from `tokens` up to its position."""
        logits = self(tokens)[0]
        return F.cross_entropy(logits.flatten(0, 1), self.plan.activations(targets, self._stages[-1]).flatten())

    @no_grad()
    def generate(
        self,
        tokens: Tensor,
        count: int,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        generator: Generator | None = None,
    ) -> Tensor:
        """The local `tokens`, followed by `count` more in each row. A temperature of 0 takes the likeliest each time.

        Each is drawn from the `top_k` likeliest, and of those from the fewest whose chances add up to `top_p`.
        Call `eval()` first, to turn dropout off. When the context is full, its older half is forgotten.
        """
        if count < 0 or not temperature >= 0:
            raise ValueError(f"generate: `count` and `temperature` cannot be negative, but got {count}, {temperature}.")
        if not 0 < top_p <= 1 or (top_k is not None and top_k < 1):
            raise ValueError(f"generate: `top_k` must be positive and `top_p` in (0, 1], but got {top_k}, {top_p}.")
        context, tokens = self.config.context, tokens.to(self.token_embedding.weight.device)
        unseen, cache = tokens[..., -context:], None
        for _ in range(count):
            logits, cache = self(unseen, cache)
            scores = logits[:, -1]
            if temperature:
                unseen = _draw((scores - scores.amax(-1, keepdim=True)) / temperature, top_k, top_p, generator)
            else:
                unseen = scores.argmax(-1, keepdim=True)
            if unseen.is_global:
                unseen = unseen.to_global(placement.all(unseen.device.type), sbp.broadcast).to_local()
            tokens = ops.cat([tokens, unseen], 1)
            if cache[0][0].shape[2] == context:
                unseen, cache = tokens[:, -max(context // 2, 1) :], None
        return tokens
