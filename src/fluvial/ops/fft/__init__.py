"""What `fluvial.fft` holds."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.fft.frequencies import *
from fluvial.ops.fft.transforms import *

_publish(globals())
