"""Ops that arrange, select, sort and reduce elements."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.arrays.indexing import *
from fluvial.ops.arrays.reductions import *
from fluvial.ops.arrays.scans import *
from fluvial.ops.arrays.shapes import *

_publish(globals())
