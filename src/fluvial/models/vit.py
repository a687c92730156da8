"""The Vision Transformer (Dosovitskiy et al., 2020), as one model for every layout."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Self

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.models.hub import pretrained_settings, pretrained_weights
from fluvial.parallel import ParallelPlan, TransformerLayer

_SETTINGS = {
    "image_size": "image_size",
    "patch_size": "patch_size",
    "channels": "num_channels",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "width": "hidden_size",
    "hidden": "intermediate_size",
    "dropout": "hidden_dropout_prob",
    "layer_norm_eps": "layer_norm_eps",
}
_SUPPORTED: dict[str, tuple[Any, ...]] = {"model_type": ("vit",), "hidden_act": ("gelu",), "qkv_bias": (True,)}
_NAMES = {
    r"^vit\.": "",
    r"^embeddings\.cls_token": "embedding.class_token",
    r"^embeddings\.position_embeddings": "embedding.positions",
    r"^embeddings\.patch_embeddings\.projection": "embedding.projection",
    r"^encoder\.layer": "layers",
    r"attention\.attention": "attention",
    r"attention\.output\.dense": "attention.out",
    r"intermediate\.dense": "mlp.up",
    r"output\.dense": "mlp.down",
    r"layernorm_before": "attention_norm",
    r"layernorm_after": "mlp_norm",
    r"^layernorm": "final_norm",
}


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


def load_vit(model: str | os.PathLike[str]) -> ViT:
    """A `ViT` in evaluation mode, from the folder or hub name of an image classifier.

    >>> load_vit("google/vit-base-patch16-224").config.classes  # doctest: +SKIP
    1000
    """
    settings, weights = pretrained_settings("load_vit", model, _SUPPORTED), pretrained_weights(model, _NAMES)
    if "classifier.bias" not in weights:
        raise ValueError(f"load_vit: {model} has no classifier. Use a checkpoint for image classification.")
    sizes = {ours: settings[theirs] for ours, theirs in _SETTINGS.items() if theirs in settings}
    with flow.device("meta"):
        vit = ViT(ViTConfig(len(weights["classifier.bias"]), **sizes))
    vit.load_state_dict(weights, assign=True)
    return vit.eval()
