"""Products, and the linear algebra that is outside `fluvial.linalg`."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.algebra.matrices import *
from fluvial.ops.algebra.norms import *
from fluvial.ops.algebra.products import *

_publish(globals())
