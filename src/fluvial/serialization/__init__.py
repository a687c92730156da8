"""Checkpoints, and copies of tensors."""

from fluvial.serialization import copying
from fluvial.serialization.checkpoint import load, save

__all__ = ["load", "save"]
