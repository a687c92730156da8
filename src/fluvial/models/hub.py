"""Finds the files of pretrained models."""

from __future__ import annotations

import os
from pathlib import Path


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
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ImportError(f"{model} is not a folder, and downloads need fluvial's extra `pretrained`.") from None
    try:
        return Path(hf_hub_download(os.fspath(model), name))
    except Exception as failure:
        reason = str(failure).partition("\n")[0]
        raise FileNotFoundError(f"{model} is not a folder, and the hub did not give its {name}: {reason}") from failure
