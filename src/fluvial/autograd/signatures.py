"""What a plan for a call depends on, of the call's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core import trees
from fluvial.core.device import META
from fluvial.core.dispatch import refresh
from fluvial.core.meta import Size
from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype

_SIMPLE = frozenset([type(None), bool, int, float, str, dtype])
_INTEGERS = frozenset([int])


def add_signature(args: Sequence[Any], key: list[Any], tensors: list[Tensor]) -> bool:
    """Add to `key`, and to `tensors`. Returns whether all the tensors are plain or global ones, with data."""
    for arg in args:
        if (kind := type(arg)) in _SIMPLE:
            key += kind, arg if arg or kind is not float else repr(arg)  # the sign of a zero matters
        elif isinstance(arg, Tensor):
            if arg._view is not None:
                refresh(arg)
            node = arg._node
            key += arg._meta, node and node.is_leaf
            tensors.append(arg)
            if arg._data is None:
                if arg._meta.device is META or (arg._level is not None and arg._level.depth):
                    return False
                if arg._level is not None:
                    key.append(arg._inner._meta)
        elif kind is Size or (kind is tuple and _INTEGERS.issuperset(map(type, arg))):  # a shape, or dimensions
            key += kind, arg
        else:
            leaves, structure = trees.flatten(arg)
            key += kind, arg if structure is None else structure
            if structure is not None and not add_signature(leaves, key, tensors):
                return False
    return True
