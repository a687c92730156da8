"""Windows, for filter design and spectral analysis."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.signal.windows import *  # noqa: F403

_publish(globals())
