"""Discrete Fourier transforms."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.fft import *  # noqa: F403

_publish(globals())
