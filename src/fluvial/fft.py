"""Discrete Fourier transforms."""

from fluvial.ops.fft import *  # noqa: F403
from fluvial.ops.fft import __all__ as __all__
