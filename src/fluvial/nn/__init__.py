"""Layers, and the modules that models are built from."""

from fluvial.core.namespaces import publish as _publish
from fluvial.nn import functional, init, utils
from fluvial.nn.modules import *
from fluvial.nn.parameter import Buffer, Parameter

_publish(globals(), "functional", "init", "utils", Graph="fluvial.graph")
