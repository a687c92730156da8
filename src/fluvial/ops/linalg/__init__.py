"""The composites of `fluvial.linalg`."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.algebra.products import matmul
from fluvial.ops.linalg.factorizations import *
from fluvial.ops.linalg.norms import *

_publish(globals())
