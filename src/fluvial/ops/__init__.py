"""Composites: the public functions on tensors, and the methods that are made from them."""

import inspect as _inspect
from typing import TYPE_CHECKING as _TYPE_CHECKING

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

if not _TYPE_CHECKING:  # keeps the names of these files out of `fluvial`
    __all__ = [name for name, value in globals().items() if name[0] != "_" and not _inspect.ismodule(value)]
