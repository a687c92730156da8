"""Tools for training."""

from fluvial.utils import checkpoint

__all__ = ["checkpoint"]
