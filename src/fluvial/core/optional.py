"""The libraries of fluvial's extras, which are imported on first use."""

from __future__ import annotations

import importlib
from typing import Any

_EXTRAS = {
    "PIL": "vision",
    "pycocotools": "vision",
    "omegaconf": "trainer",
    "yaml": "trainer",
    "tensorboardX": "trainer",
    "google": "records",
    "flatbuffers": "records",
    "xxhash": "records",
    "huggingface_hub": "pretrained",
    "tokenizers": "pretrained",
}


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as failure:
        extra = _EXTRAS[module.partition(".")[0]]
        raise ImportError(f"this part of fluvial needs {module}. Install fluvial's extra `{extra}`.") from failure
