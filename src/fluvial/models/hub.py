"""Finds and reads the files of pretrained models."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fluvial import Tensor, load
from fluvial.core.optional import require


def pretrained_file(model: str | os.PathLike[str], name: str) -> Path:
    """The file `name` of a model, which is a folder or a name on the Hugging Face hub.

    >>> pretrained_file(".", "config.json")
    Traceback (most recent call last):
    FileNotFoundError: the folder . has no config.json.
    """
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise FileNotFoundError(f"the folder {model} has no {name}.")
        return Path(model, name)
    download = require("huggingface_hub").hf_hub_download
    try:
        return Path(download(os.fspath(model), name))
    except Exception as failure:
        reason = str(failure).partition("\n")[0]
        raise FileNotFoundError(f"{model} is not a folder, and the hub did not give its {name}: {reason}") from failure


def pretrained_settings(
    caller: str, model: str | os.PathLike[str], supported: Mapping[str, tuple[Any, ...]]
) -> dict[str, Any]:
    """A model's `config.json`. `supported` has settings that change the arithmetic, with the values that we compute."""
    path = pretrained_file(model, "config.json")
    try:
        if not isinstance(settings := json.loads(path.read_bytes()), dict):
            raise ValueError("it is not a JSON object")
    except (RecursionError, ValueError) as fault:
        raise ValueError(f"{caller}: {path} is damaged: {fault}. Fetch it again.") from None
    for key, values in supported.items():
        if settings.get(key, values[0]) not in values:
            raise ValueError(f"{caller}: {path} has {key}={settings[key]!r}, but only {values[0]!r} is supported.")
    return settings


def pretrained_weights(model: str | os.PathLike[str], names: Mapping[str, str]) -> dict[str, Tensor]:
    return renamed(load(pretrained_file(model, "model.safetensors")), names)


def renamed(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """`names` has patterns in the weights' names, and what each becomes, in turn."""
    for pattern, replacement in names.items():
        weights = {re.sub(pattern, replacement, name): tensor for name, tensor in weights.items()}
    return dict(weights)
