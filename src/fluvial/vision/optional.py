"""The libraries of the extra `vision`, which are imported on first use."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as failure:
        advice = "Install fluvial's extra `vision`, or run `pip install pillow pycocotools`."
        raise ImportError(f"This part of fluvial.vision needs {module}. {advice}") from failure


def is_pil_image(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")  # whoever holds an image has imported it
    return pillow is not None and isinstance(value, pillow.Image)
