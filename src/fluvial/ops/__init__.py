"""Composites: the public functions on tensors, and the methods that are made from them."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops import casts  # binds methods
from fluvial.ops.algebra import *
from fluvial.ops.arrays import *
from fluvial.ops.constructors import *
from fluvial.ops.creation import *
from fluvial.ops.data import *
from fluvial.ops.exchange import *
from fluvial.ops.forms import explain_methods as _explain_methods
from fluvial.ops.limits import *
from fluvial.ops.maths import *
from fluvial.ops.memory import *
from fluvial.ops.printing import *
from fluvial.ops.queries import *
from fluvial.ops.random import *
from fluvial.ops.ranges import *
from fluvial.ops.sampling import *
from fluvial.ops.settings import *
from fluvial.ops.signal import *
from fluvial.ops.storages import *

_publish(globals())
_explain_methods()
