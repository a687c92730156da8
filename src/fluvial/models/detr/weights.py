"""Loads DETR's checkpoints, in Hugging Face's layout or in that of the original release."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.models.detr.model import DETR, DETRConfig
from fluvial.models.hub import pretrained_settings, pretrained_weights, renamed

_FROM_HUB = {
    r"^model\.": "",
    r"^backbone\.conv_encoder\.model": "backbone",
    r"self_attn_layer_norm": "attention_norm",
    r"encoder_attn_layer_norm": "cross_attention_norm",
    r"final_layer_norm": "mlp_norm",
    r"encoder_attn": "cross_attention",
    r"\.fc1": ".mlp.up",
    r"\.fc2": ".mlp.down",
    r"^decoder\.layernorm": "final_norm",
    r"^input_projection": "projection",
    r"^query_position_embeddings": "queries",
    r"^class_labels_classifier": "classifier",
    r"^bbox_predictor": "box_head",
}
_FROM_ORIGINAL = {
    r"^transformer\.": "",
    r"^backbone\.0\.body": "backbone",
    r"\.norm1": ".attention_norm",
    r"^(decoder.*)\.norm2": r"\1.cross_attention_norm",
    r"\.norm[23]": ".mlp_norm",
    r"multihead_attn": "cross_attention",
    r"\.linear1": ".mlp.up",
    r"\.linear2": ".mlp.down",
    r"^decoder\.norm": "final_norm",
    r"^input_proj": "projection",
    r"^query_embed": "queries",
    r"^class_embed": "classifier",
    r"^bbox_embed": "box_head",
}
_FROM_BOTH = {
    r"self_attn": "attention",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"^box_head\.layers\.2": "box_head.4",
    r"^box_head\.layers\.1": "box_head.2",
    r"\.layers\.": ".",
}
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "model_type": ("detr",),
    "activation_function": ("relu",),
    "position_embedding_type": ("sine",),
    "dilation": (False,),
}


def _unstacked(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The original stacks the projections of queries, keys and values."""
    weights = {name: tensor for name, tensor in stored.items() if not name.endswith("num_batches_tracked")}
    for name in [name for name in weights if ".in_proj_" in name]:
        for part, rows in zip(("query", "key", "value"), weights.pop(name).chunk(3)):
            weights[name.replace("in_proj_", f"{part}.")] = rows.clone()
    return weights


def _config(weights: Mapping[str, Tensor], heads: int) -> DETRConfig:
    def count(prefix: str) -> int:
        return len({name.removeprefix(prefix).partition(".")[0] for name in weights if name.startswith(prefix)})

    blocks = sum(count(f"backbone.layer{stage}.") for stage in (1, 2, 3, 4))
    depth = 2 + blocks * (3 if "backbone.layer1.0.conv3.weight" in weights else 2)
    (queries, width), hidden = weights["queries.weight"].shape, len(weights["encoder.0.mlp.up.bias"])
    classes = len(weights["classifier.bias"]) - 1
    return DETRConfig(classes, queries, depth, count("encoder."), count("decoder."), heads, width, hidden)


def _read(model: str | os.PathLike[str]) -> tuple[dict[str, Tensor], int]:
    """The weights under our names, and the number of heads."""
    if Path(model).is_file():
        stored = flow.load(model)
        if not isinstance(stored, Mapping):
            raise ValueError(f"load_detr: {model} is not a DETR checkpoint: it holds a {type(stored).__name__}.")
        return _unstacked(renamed(stored.get("model", stored), _FROM_ORIGINAL | _FROM_BOTH)), DETRConfig.heads
    heads = pretrained_settings("load_detr", model, _SUPPORTED).get("encoder_attention_heads", DETRConfig.heads)
    return _unstacked(pretrained_weights(model, _FROM_HUB | _FROM_BOTH)), heads


def load_detr(model: str | os.PathLike[str], *, classes: int | None = None, dropout: float = 0.1) -> DETR:
    """A `DETR` in evaluation mode, from a hub name, a folder in the hub's layout, or a `.pth` file of the original's.

    With `classes`, it gets a new classifier for so many, to be fine-tuned. A `.pth` file does not say whether its
    backbone was dilated, and is taken not to be.

    >>> load_detr("facebook/detr-resnet-50").config.classes  # doctest: +SKIP
    91
    """
    weights, heads = _read(model)
    try:
        config = dataclasses.replace(_config(weights, heads), dropout=dropout)
    except KeyError as missing:
        raise ValueError(f"load_detr: {model} is not a DETR checkpoint: it has nothing for {missing}.") from None
    if classes is not None:
        config = dataclasses.replace(config, classes=classes)
        weights |= nn.Linear(config.width, classes + 1).state_dict(prefix="classifier.")
    with flow.device("meta"):
        detr = DETR(config)
    detr.load_state_dict(weights, assign=True)
    return detr.eval()
