"""Signal processing."""

from fluvial.core.namespaces import publish
from fluvial.signal import windows

__all__ = ["windows"]

publish(globals())
