"""Sharing memory with other array libraries."""

from fluvial.ops import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
