"""The composites of `fluvial.linalg`."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.algebra.products import matmul
from fluvial.ops.linalg.factorizations import *
from fluvial.ops.linalg.norms import *
from fluvial.ops.linalg.pivoted import *
from fluvial.ops.linalg.products import *
from fluvial.ops.linalg.rank import *
from fluvial.ops.linalg.solvers import *

_publish(globals())
