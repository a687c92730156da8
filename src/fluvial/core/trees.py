"""Nested tuples, lists, dicts and dataclasses, as flat lists of leaves."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, or (type, a dict's keys, children). It is hashable.
Structure: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Structure, ...]] | None"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def _is_record(tree: Any) -> bool:
    return dataclasses.is_dataclass(type(tree)) and hasattr(tree, "__dict__") and not isinstance(tree, dict)


def _flatten(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return kind, None, tuple([_flatten(child, leaves) for child in tree])
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), tuple([_flatten(child, leaves) for child in tree.values()])
    if _is_record(tree):
        return kind, tuple(vars(tree)), tuple([_flatten(child, leaves) for child in vars(tree).values()])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(leaves))


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    values = [_unflatten(child, leaves) for child in children]
    if kind is dict or kind is OrderedDict:
        return kind(zip(keys or (), values))
    if keys is not None:
        record: Any = object.__new__(kind)
        vars(record).update(zip(keys, values))
        return record
    return kind(values) if kind is tuple or kind is list else kind(*values)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def substitute(tree: Any, replacements: dict[int, Any]) -> Any:
    """Replace leaves, by their ids. Containers that can change do so in place, and so keep their identity."""
    kind = type(tree)
    if kind is tuple or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        children = [substitute(child, replacements) for child in tree]
        return tuple(children) if kind is tuple else kind(*children)
    slots = tree if kind in (list, dict, OrderedDict) else vars(tree) if _is_record(tree) else None
    if slots is None:
        return replacements.get(id(tree), tree)
    for key in range(len(slots)) if kind is list else list(slots):
        slots[key] = substitute(slots[key], replacements)
    return tree
