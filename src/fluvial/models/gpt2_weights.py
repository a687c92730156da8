"""Loads GPT-2 checkpoints in Hugging Face's format."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from fluvial.models.gpt import GPT, GPTConfig
from fluvial.models.hub import pretrained_file, pretrained_settings
from fluvial.serialization import load

if TYPE_CHECKING:
    from fluvial import Tensor

_NAMES = {
    "token_embedding": "wte",
    "position_embedding": "wpe",
    "final_norm": "ln_f",
    "blocks": "h",
    "attention_norm": "ln_1",
    "attention.qkv": "attn.c_attn",
    "attention.out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp.up": "mlp.c_fc",
    "mlp.down": "mlp.c_proj",
}
# Settings that change the arithmetic, with the values of them that `GPT` computes.
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
    "tie_word_embeddings": (True,),
}


def _config(model: str | os.PathLike[str]) -> GPTConfig:
    settings = pretrained_settings("load_gpt2", model, _SUPPORTED)
    names = {"vocab_size": "vocab_size", "context": "n_positions", "layers": "n_layer", "heads": "n_head"}
    names |= {"width": "n_embd", "dropout": "resid_pdrop", "layer_norm_eps": "layer_norm_epsilon"}
    return GPTConfig(**{ours: settings[theirs] for ours, theirs in names.items() if theirs in settings})


def _converted(name: str, stored: dict[str, Tensor], config: GPTConfig) -> Tensor:
    key = name
    for ours, theirs in _NAMES.items():
        key = key.replace(ours, theirs)
    if key not in stored:
        raise ValueError(f"load_gpt2: the checkpoint has no {key}, which its config.json calls for.")
    tensor = stored[key]
    if name.startswith("blocks") and tensor.ndim == 2:  # stored as [in, out]
        tensor = tensor.t()
    if ".qkv." in name:  # stored as [q/k/v, head, size]
        tensor = tensor.unflatten(0, (3, config.heads, -1)).transpose(0, 1).flatten(0, 2)
    return tensor


def load_gpt2(model: str | os.PathLike[str]) -> GPT:
    """A `GPT` in evaluation mode, from a folder or a hub name with `config.json` and `model.safetensors`.

    >>> load_gpt2("distilbert/distilgpt2").config.layers  # doctest: +SKIP
    6
    """
    config = _config(model)
    stored = load(pretrained_file(model, "model.safetensors"))
    stored = {key.removeprefix("transformer."): tensor for key, tensor in stored.items()}
    gpt = GPT(config)
    gpt.load_state_dict({name: _converted(name, stored, config) for name in gpt.state_dict()})
    return gpt.eval()
