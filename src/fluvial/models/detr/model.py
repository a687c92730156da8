"""The network: a ResNet's last maps go through a transformer, each of whose queries gives one box."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.models.resnet import ResNet
from fluvial.nn import functional as F
from fluvial.parallel import ParallelPlan, TransformerLayer
from fluvial.vision.models import IntermediateLayerGetter
from fluvial.vision.ops import FrozenBatchNorm2d, box_convert


@dataclass(frozen=True)
class DETRConfig:
    """The defaults are those of the released model, whose classes are COCO's category ids.

    >>> DETRConfig(classes=3).queries
    100
    """

    classes: int = 91  # not counting "no object"
    queries: int = 100
    backbone_depth: int = 50
    encoder_layers: int = 6
    decoder_layers: int = 6
    heads: int = 8
    width: int = 256
    hidden: int = 2048
    dropout: float = 0.1

    def __post_init__(self) -> None:
        sizes = (
            self.classes,
            self.queries,
            self.encoder_layers,
            self.decoder_layers,
            self.heads,
            self.width,
            self.hidden,
        )
        if min(sizes) < 1 or self.width % math.lcm(self.heads, 4):
            raise ValueError(f"DETRConfig: sizes must be positive, and `heads` and 4 must divide `width`: {self}.")


class Detections(NamedTuple):
    """One image's, likeliest first."""

    scores: Tensor
    labels: Tensor
    boxes: Tensor  # left, top, right and bottom, in pixels


class DETROutput(NamedTuple):
    """What each decoder layer predicts. The last one's is the answer, and the others' are for auxiliary losses."""

    logits: Tensor  # [layer, image, query, class], where the last class is "no object"
    boxes: Tensor  # [layer, image, query, 4]: centre, width and height, as shares of the unpadded image

    def detections(self, sizes: Sequence[tuple[int, int]], threshold: float = 0.0) -> list[Detections]:
        """Local tensors for the queries that score over `threshold`. `sizes` has each photo's height and width."""
        logits, boxes = (flow.tensor(x[-1].float().numpy(force=True)) for x in self)
        if len(sizes) != len(logits):
            raise ValueError(f"detections: the batch has {len(logits)} images, but `sizes` has {len(sizes)}.")
        if not 0 <= threshold <= 1:
            raise ValueError(f"detections: `threshold` is a score from 0 to 1, but is {threshold}.")
        found = []
        for scores, labels, own, (height, width) in zip(*logits.softmax(-1)[..., :-1].max(-1), boxes, sizes):
            kept = scores.argsort(descending=True)[: int((scores > threshold).sum())]
            corners = box_convert(own[kept], "cxcywh", "xyxy") * flow.tensor([width, height, width, height])
            found.append(Detections(scores[kept], labels[kept], corners))
        return found


def pad_images(images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """A batch of images of different sizes, padded below and to the right, and a mask that is true on the padding.

    >>> pad_images([flow.ones(3, 1, 2), flow.ones(3, 1, 1)])[1].tolist()
    [[[False, False]], [[False, True]]]
    """
    if not images or any(image.ndim != 3 for image in images):
        raise ValueError(f"pad_images: expected [channel, height, width] each, but got {[x.shape for x in images]}.")
    height, width = (max(image.shape[dim] for image in images) for dim in (1, 2))
    margins = [(0, width - image.shape[2], 0, height - image.shape[1]) for image in images]
    masks = [F.pad(flow.zeros_like(x[0], dtype=flow.bool), margin, value=True) for x, margin in zip(images, margins)]
    return flow.stack([F.pad(image, margin) for image, margin in zip(images, margins)]), flow.stack(masks)


def _sine_positions(is_real: Tensor, width: int) -> Tensor:
    """[image, row × column, width]. Rows and columns count from 0 to 2π across the unpadded image."""
    periods = [10000 ** (4 * pair / width) for pair in range(width // 4)]
    waves = []
    for dim in 1, 2:
        place = is_real.cumsum(dim, dtype=flow.float32)
        angles = (place / (place.amax(dim, keepdim=True) + 1e-6) * math.tau)[..., None] / place.new_tensor(periods)
        waves.append(flow.stack([angles.sin(), angles.cos()], -1).flatten(-2))
    return flow.cat(waves, -1).flatten(1, 2)


class DETR(nn.Module):
    """As in the original, batch norm, the stem and the backbone's first stage are frozen.

    >>> model = DETR(DETRConfig(classes=2, queries=5, backbone_depth=18, width=16, hidden=16))
    >>> model(*pad_images([flow.ones(3, 40, 64), flow.ones(3, 64, 33)])).logits.shape
    fluvial.Size([6, 2, 5, 3])
    """

    def __init__(self, config: DETRConfig) -> None:
        super().__init__()
        self.config, self.plan, width = config, ParallelPlan(), config.width
        resnet = ResNet(config.backbone_depth, norm_layer=FrozenBatchNorm2d)
        self.backbone = IntermediateLayerGetter(resnet, {"layer4": "maps"})
        for frozen in resnet.conv1, resnet.layer1:
            frozen.requires_grad_(False)
        self.projection = nn.Conv2d(resnet.fc.in_features, width, 1)
        self.encoder, self.decoder = self._layers(config.encoder_layers), self._layers(config.decoder_layers, True)
        self.queries, self.final_norm = nn.Embedding(config.queries, width), nn.LayerNorm(width)
        self.classifier = nn.Linear(width, config.classes + 1)
        hidden = [layer for _ in range(2) for layer in (nn.Linear(width, width), nn.ReLU())]
        self.box_head = nn.Sequential(*hidden, nn.Linear(width, 4))

    def _layers(self, count: int, is_decoder: bool = False) -> nn.ModuleList:
        sizes, rate = (self.config.width, self.config.heads, self.config.hidden), self.config.dropout
        layers = nn.ModuleList(
            TransformerLayer(
                *sizes, dropout=rate, mlp_dropout=rate, activation=F.relu, norm_first=False, is_decoder=is_decoder
            )
            for _ in range(count)
        )
        for parameter in layers.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)
        return layers

    def _stages(self) -> list[flow.placement | None]:
        return self.plan.stages(len(self.encoder) + len(self.decoder))

    def parallelize(self, plan: ParallelPlan) -> Self:
        """Spread the model as `plan` says, in place. Call it on every rank, before making the optimizer."""
        self.plan, stages = plan, plan.stages(len(self.encoder) + len(self.decoder))
        parts = [self.backbone, self.projection, *self.encoder, *self.decoder]
        for part, stage in zip([*parts, self.queries], [stages[0], stages[0], *stages, stages[len(self.encoder)]]):
            plan.place(part, stage)
        for head in self.final_norm, self.classifier, self.box_head:
            plan.place(head, stages[-1])
        return self

    def forward(self, images: Tensor, padding: Tensor | None = None) -> DETROutput:
        """`images` are normalised RGB, and `padding` is `pad_images`'s mask. Local ones are the whole batch."""
        if images.ndim != 4 or (padding is not None and padding.shape != (len(images), *images.shape[2:])):
            raise ValueError(
                f"DETR: expected images of [batch, 3, height, width] and padding of [batch, height, width], but got"
                f" {list(images.shape)} and {padding if padding is None else list(padding.shape)}."
            )
        stages, on = self._stages(), self.plan.activations
        maps = self.projection(self.backbone(on(images, stages[0]))["maps"])
        if padding is None:
            is_real = flow.ones_like(maps[:, 0], dtype=flow.bool)
        else:
            is_real = F.interpolate(on(padding, stages[0])[:, None].float(), maps.shape[2:])[:, 0] == 0
        memory, mask = maps.flatten(2).transpose(1, 2).contiguous(), is_real.flatten(1)[:, None, None]
        positions = _sine_positions(is_real, self.config.width).to(memory.dtype)
        for layer, stage in zip(self.encoder, stages):
            memory, positions, mask = (on(x, stage) for x in (memory, positions, mask))
            memory = layer(memory, mask=mask, positions=positions)

        queries = self.queries.weight.expand(len(images), -1, -1)
        x, outputs = flow.zeros_like(queries), []
        for layer, stage in zip(self.decoder, stages[len(self.encoder) :]):
            x, queries, memory, positions, mask = (on(x, stage) for x in (x, queries, memory, positions, mask))
            x = layer(x, memory, memory_mask=mask, positions=queries, memory_positions=positions)
            outputs.append(on(x, stages[-1]))
        hidden = self.final_norm(flow.stack(outputs))
        return DETROutput(self.classifier(hidden), self.box_head(hidden).sigmoid())
