"""Layers, and the modules that models are built from."""

from fluvial.core.namespaces import publish as _publish
from fluvial.nn import functional, init, utils
from fluvial.nn.modules import *
from fluvial.nn.modules.data_parallel import *
from fluvial.nn.modules.lazy import *
from fluvial.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

_publish(globals(), "functional", "grad", "graph", "init", "parallel", "parameter", "utils", Graph="fluvial.graph")
