"""The composites of `fluvial.linalg`."""

import inspect as _inspect
from typing import TYPE_CHECKING as _TYPE_CHECKING

from fluvial.ops.algebra.products import matmul
from fluvial.ops.linalg.factorizations import *
from fluvial.ops.linalg.norms import *

if not _TYPE_CHECKING:  # keeps the names of these files out of `fluvial.linalg`
    __all__ = [name for name, value in globals().items() if name[0] != "_" and not _inspect.ismodule(value)]
