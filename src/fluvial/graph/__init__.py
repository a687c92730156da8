"""Compiled functions and graphs."""

from fluvial.graph.compiled import compile
from fluvial.graph.graph import Graph

__all__ = ["Graph", "compile"]
