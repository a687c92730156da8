"""Layers, and the modules that models are built from."""

import importlib
import typing

from fluvial.core.namespaces import publish as _publish
from fluvial.nn import functional, init, utils
from fluvial.nn.modules import *
from fluvial.nn.parameter import Buffer, Parameter


def __getattr__(name: str) -> typing.Any:
    if name == "Graph":  # it lives in a higher layer
        return importlib.import_module("fluvial.graph").Graph
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_publish(globals(), "Graph", "functional", "init", "utils")
