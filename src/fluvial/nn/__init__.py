"""Layers, and the modules that models are built from."""

from fluvial.core.namespaces import publish as _publish
from fluvial.nn import functional, init, utils
from fluvial.nn import modules as _modules
from fluvial.nn.modules.data_parallel import *
from fluvial.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

# Unlike `import *`, this leaves out the files.
globals().update({name: value for name, value in vars(_modules).items() if isinstance(value, type)})
_publish(
    globals(), "functional", "grad", "graph", "init", "modules", "parallel", "parameter", "utils", Graph="fluvial.graph"
)
