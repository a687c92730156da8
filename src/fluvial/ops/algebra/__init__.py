"""Products, and the linear algebra that is outside `fluvial.linalg`."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.algebra.contractions import *
from fluvial.ops.algebra.distances import *
from fluvial.ops.algebra.factorizations import *
from fluvial.ops.algebra.low_rank import *
from fluvial.ops.algebra.matrices import *
from fluvial.ops.algebra.norms import *
from fluvial.ops.algebra.products import *
from fluvial.ops.algebra.statistics import *
from fluvial.ops.algebra.synonyms import *

_publish(globals())
