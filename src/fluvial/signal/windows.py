"""Windows, for filter design and spectral analysis."""

from fluvial.ops.signal.windows import *  # noqa: F403
from fluvial.ops.signal.windows import __all__ as __all__
