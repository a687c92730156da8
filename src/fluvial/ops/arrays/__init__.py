"""Ops that arrange, select, sort and reduce elements."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.arrays.calculus import *
from fluvial.ops.arrays.copies import *
from fluvial.ops.arrays.grids import *
from fluvial.ops.arrays.histograms import *
from fluvial.ops.arrays.indexing import *
from fluvial.ops.arrays.rearranging import *
from fluvial.ops.arrays.reductions import *
from fluvial.ops.arrays.scans import *
from fluvial.ops.arrays.scattering import *
from fluvial.ops.arrays.searching import *
from fluvial.ops.arrays.segments import *
from fluvial.ops.arrays.shapes import *
from fluvial.ops.arrays.sorting import *
from fluvial.ops.arrays.stacking import *
from fluvial.ops.arrays.strides import *

_publish(globals())
