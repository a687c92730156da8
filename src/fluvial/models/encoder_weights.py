"""Loads `transformers`' checkpoints of BERT and ViT, whose layers have the same settings and nearly the same names."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.models.bert import BERT, BERTConfig
from fluvial.models.hub import pretrained_settings, pretrained_weights
from fluvial.models.vit import ViT, ViTConfig

M = TypeVar("M", bound=nn.Module)

_LAYER_SETTINGS = {
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "width": "hidden_size",
    "hidden": "intermediate_size",
    "dropout": "hidden_dropout_prob",
    "layer_norm_eps": "layer_norm_eps",
}
_LAYER_NAMES = {
    r"^encoder\.layer": "layers",
    r"attention\.(self|attention)": "attention",
    r"attention\.output\.dense": "attention.out",
    r"intermediate\.dense": "mlp.up",
    r"output\.dense": "mlp.down",
}

_BERT_SETTINGS = {"vocab_size": "vocab_size", "context": "max_position_embeddings", "segments": "type_vocab_size"}
_BERT_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "model_type": ("bert",),
    "hidden_act": ("gelu",),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
}
_BERT_NAMES = {
    r"^bert\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.word_embeddings": "token_embedding",
    r"^embeddings\.position_embeddings": "position_embedding",
    r"^embeddings\.token_type_embeddings": "segment_embedding",
    r"^embeddings\.LayerNorm": "embedding_norm",
    r"attention\.output\.LayerNorm": "attention_norm",
    r"output\.LayerNorm": "mlp_norm",
    r"^pooler\.dense": "pooler",
}

_VIT_SETTINGS = {"image_size": "image_size", "patch_size": "patch_size", "channels": "num_channels"}
_VIT_SUPPORTED: dict[str, tuple[Any, ...]] = {"model_type": ("vit",), "hidden_act": ("gelu",), "qkv_bias": (True,)}
_VIT_NAMES = {
    r"^vit\.": "",
    r"^embeddings\.cls_token": "embedding.class_token",
    r"^embeddings\.position_embeddings": "embedding.positions",
    r"^embeddings\.patch_embeddings\.projection": "embedding.projection",
    r"layernorm_before": "attention_norm",
    r"layernorm_after": "mlp_norm",
    r"^layernorm": "final_norm",
}


def _sizes(settings: Mapping[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {ours: settings[theirs] for ours, theirs in (_LAYER_SETTINGS | names).items() if theirs in settings}


def _built(make: Callable[[Any], M], config: Any, weights: Mapping[str, Tensor], *, drops_others: bool) -> M:
    with flow.device("meta"):
        model = make(config)
    if drops_others:
        weights = {name: weights[name] for name in model.state_dict() if name in weights}
    model.load_state_dict(weights, assign=True)
    return model.eval()


def load_bert(model: str | os.PathLike[str]) -> BERT:
    """A `BERT` in evaluation mode, from a folder or a hub name. A checkpoint's heads for other tasks are left out.

    >>> load_bert("google-bert/bert-base-uncased").config.layers  # doctest: +SKIP
    12
    """
    config = BERTConfig(**_sizes(pretrained_settings("load_bert", model, _BERT_SUPPORTED), _BERT_SETTINGS))
    return _built(BERT, config, pretrained_weights(model, _BERT_NAMES | _LAYER_NAMES), drops_others=True)


def load_vit(model: str | os.PathLike[str]) -> ViT:
    """A `ViT` in evaluation mode, from the folder or hub name of an image classifier.

    >>> load_vit("google/vit-base-patch16-224").config.classes  # doctest: +SKIP
    1000
    """
    sizes = _sizes(pretrained_settings("load_vit", model, _VIT_SUPPORTED), _VIT_SETTINGS)
    weights = pretrained_weights(model, _VIT_NAMES | _LAYER_NAMES)
    if "classifier.bias" not in weights:
        raise ValueError(f"load_vit: {model} has no classifier. Use a checkpoint for image classification.")
    return _built(ViT, ViTConfig(len(weights["classifier.bias"]), **sizes), weights, drops_others=False)
