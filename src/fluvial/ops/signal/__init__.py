"""The top level's functions on signals. `fluvial.signal.windows` has the others."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.signal.periodic_windows import *
from fluvial.ops.signal.short_time import *

_publish(globals())
