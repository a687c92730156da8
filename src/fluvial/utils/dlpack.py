"""Sharing memory with other array libraries."""

from fluvial.core.namespaces import publish
from fluvial.ops import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]

publish(globals())
