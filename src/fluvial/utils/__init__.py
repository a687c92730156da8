"""Tools for training."""

from fluvial.core.namespaces import publish as _publish

_publish(globals(), "checkpoint", "data", "dlpack", "global_view")
