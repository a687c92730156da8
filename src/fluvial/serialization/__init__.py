"""Checkpoints, and copies of tensors."""

from fluvial.core.namespaces import publish
from fluvial.serialization import copying
from fluvial.serialization.checkpoint import load, save
from fluvial.serialization.pt.vetting import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]

publish(globals())
