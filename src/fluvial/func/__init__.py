"""Transforms of functions."""

from fluvial.func.batching import vmap

__all__ = ["vmap"]
