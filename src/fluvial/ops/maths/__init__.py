"""Functions of each element."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.maths.bitwise import *
from fluvial.ops.maths.comparison import *
from fluvial.ops.maths.complex_numbers import *
from fluvial.ops.maths.elementwise import *
from fluvial.ops.maths.floats import *
from fluvial.ops.maths.limiting import *
from fluvial.ops.maths.rounding import *
from fluvial.ops.maths.special import *
from fluvial.ops.maths.trigonometry import *

_publish(globals())
