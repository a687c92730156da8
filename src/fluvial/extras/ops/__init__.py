"""OneFlow's own ops, as composites."""

from fluvial.extras.ops.convolution import *
from fluvial.extras.ops.fusions import *
from fluvial.extras.ops.indexing import *
from fluvial.extras.ops.losses import *
from fluvial.extras.ops.maths import *
from fluvial.extras.ops.predictions import *
from fluvial.extras.ops.segments import *
from fluvial.extras.ops.shapes import *
