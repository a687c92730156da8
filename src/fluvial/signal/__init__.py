"""Signal processing."""

from fluvial.signal import windows

__all__ = ["windows"]
