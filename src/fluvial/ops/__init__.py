"""Composites: the public functions on tensors, and the methods that are made from them."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.comparison import *
from fluvial.ops.creation import *
from fluvial.ops.data import *
from fluvial.ops.elementwise import *
from fluvial.ops.indexing import *
from fluvial.ops.limits import *
from fluvial.ops.matrices import *
from fluvial.ops.memory import *
from fluvial.ops.norms import *
from fluvial.ops.printing import *
from fluvial.ops.products import *
from fluvial.ops.random import *
from fluvial.ops.reductions import *
from fluvial.ops.scans import *
from fluvial.ops.shapes import *
from fluvial.ops.trigonometry import *

_publish(globals())
