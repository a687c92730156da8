"""The Vision Transformer (Dosovitskiy et al., 2020), as one model for every layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.parallel import ParallelPlan, TransformerLayer


@dataclass(frozen=True)
class ViTConfig:
    """The defaults are those of ViT-base, for ImageNet.

    >>> ViTConfig(classes=10).patch_size
    16
    """

    classes: int = 1000
    image_size: int = 224
    patch_size: int = 16
    channels: int = 3
    layers: int = 12
    heads: int = 12
    width: int = 768
    hidden: int = 3072
    dropout: float = 0.0
    layer_norm_eps: float = 1e-12


class _PatchEmbedding(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.projection = nn.Conv2d(config.channels, config.width, config.patch_size, config.patch_size)
        self.class_token = nn.Parameter(0.02 * flow.randn(1, 1, config.width))
        count = (config.image_size // config.patch_size) ** 2
        self.positions = nn.Parameter(0.02 * flow.randn(1, 1 + count, config.width))

    def forward(self, images: Tensor) -> Tensor:
        patches = self.projection(images).flatten(2).transpose(1, 2)
        return flow.cat([self.class_token.expand(len(images), -1, -1), patches], 1) + self.positions


class ViT(nn.Module):
    """Class scores for a batch of images.

    >>> ViT(ViTConfig(10, image_size=32, layers=1, heads=2, width=4, hidden=8))(flow.ones(2, 3, 32, 32)).shape
    fluvial.Size([2, 10])
    """

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config, self.plan, width, eps = config, ParallelPlan(), config.width, config.layer_norm_eps
        self.embedding, self.dropout = _PatchEmbedding(config), nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(
            TransformerLayer(width, config.heads, config.hidden, dropout=config.dropout, layer_norm_eps=eps)
            for _ in range(config.layers)
        )
        self.final_norm, self.classifier = nn.LayerNorm(width, eps), nn.Linear(width, config.classes)

    def parallelize(self, plan: ParallelPlan) -> Self:
        """Spread the model as `plan` says, in place. Call it on every rank, before making the optimizer."""
        self.plan, stages = plan, plan.stages(len(self.layers))
        parts = [self.embedding, *self.layers, self.final_norm, self.classifier]
        for part, stage in zip(parts, [stages[0], *stages, stages[-1], stages[-1]]):
            plan.place(part, stage)
        return self

    def forward(self, images: Tensor) -> Tensor:
        expected = [self.config.channels, self.config.image_size, self.config.image_size]
        if list(images.shape[1:]) != expected:
            raise ValueError(
                f"ViT: expected a batch of images of {expected}, but got {list(images.shape)}. Resize them."
            )
        stages, on = self.plan.stages(len(self.layers)), self.plan.activations
        x = self.dropout(self.embedding(on(images, stages[0])))
        for layer, stage in zip(self.layers, stages):
            x = layer(on(x, stage))
        return self.classifier(self.final_norm(x[:, 0]))
