"""Quantization-aware training: floats that take only the values which integers of a few bits could hold."""

from fluvial.core.namespaces import publish as _publish
from fluvial.extras.quantization.layers import QatConv1d, QatConv2d, QatConv3d, QatLinear
from fluvial.extras.quantization.observers import MinMaxObserver, MovingAverageMinMaxObserver
from fluvial.extras.quantization.quantizers import FakeQuantization, Quantization

_publish(globals())
