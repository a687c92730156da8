"""`torch.utils._pytree`: nested containers, among which libraries register their own."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from fluvial.mock.registry import add

IsLeaf = Callable[[Any], bool] | None
_DICTIONARIES = dict, OrderedDict, defaultdict


class NodeDef(NamedTuple):
    flatten_fn: Callable[[Any], tuple[list[Any], Any]]
    unflatten_fn: Callable[[Iterable[Any], Any], Any]


@dataclass(frozen=True)
class MappingKey:
    key: Any


@dataclass(frozen=True)
class SequenceKey:
    idx: int


@dataclass
class TreeSpec:
    type: Any  # None for a leaf
    context: Any
    children_specs: list[TreeSpec]

    @property
    def num_leaves(self) -> int:
        return 1 if self.type is None else sum(child.num_leaves for child in self.children_specs)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return tree_unflatten(leaves, self)


def _dict_flatten(d: dict[Any, Any]) -> tuple[list[Any], Any]:
    return list(d.values()), list(d)


def _dict_flatten_with_keys(d: dict[Any, Any]) -> tuple[list[Any], Any]:
    return [(MappingKey(key), value) for key, value in d.items()], list(d)


def _dict_unflatten(values: Iterable[Any], context: Any) -> dict[Any, Any]:
    return dict(zip(context, values))


SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: NodeDef(lambda node: (list(node), None), lambda values, _: tuple(values)),
    list: NodeDef(lambda node: (list(node), None), lambda values, _: list(values)),
    deque: NodeDef(lambda node: (list(node), node.maxlen), deque),
    NamedTuple: NodeDef(lambda node: (list(node), type(node)), lambda values, kind: kind(*values)),
    dict: NodeDef(_dict_flatten, _dict_unflatten),
    OrderedDict: NodeDef(_dict_flatten, lambda values, keys: OrderedDict(zip(keys, values))),
    defaultdict: NodeDef(
        lambda node: (list(node.values()), [node.default_factory, list(node)]),
        lambda values, context: defaultdict(context[0], zip(context[1], values)),
    ),
}


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


def _kind_of(tree: Any) -> Any:
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields") and type(tree) not in SUPPORTED_NODES
    return NamedTuple if is_named else type(tree)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    kind = _kind_of(tree)
    if kind not in SUPPORTED_NODES or (is_leaf is not None and is_leaf(tree)):
        return [tree], TreeSpec(None, None, [])
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    parts = [tree_flatten(child, is_leaf) for child in children]
    return [leaf for leaves, _ in parts for leaf in leaves], TreeSpec(kind, context, [spec for _, spec in parts])


def _built(spec: TreeSpec, leaves: Iterator[Any]) -> Any:
    if spec.type is None:
        return next(leaves)
    return SUPPORTED_NODES[spec.type].unflatten_fn(
        [_built(child, leaves) for child in spec.children_specs], spec.context
    )


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    if len(leaves := list(leaves)) != treespec.num_leaves:
        raise ValueError(f"tree_unflatten: the structure has {treespec.num_leaves} leaves, but got {len(leaves)}.")
    return _built(treespec, iter(leaves))


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def _parts_at_leaves(spec: TreeSpec, tree: Any) -> list[Any]:
    """What `tree` has where `spec` has leaves. Dictionaries are matched by their keys, in any order."""
    if spec.type is None:
        return [tree]
    children = None
    if spec.type in _DICTIONARIES and type(tree) in _DICTIONARIES:
        keys = spec.context[1] if spec.type is defaultdict else spec.context
        children = [tree[key] for key in keys] if tree.keys() == set(keys) else None
    elif _kind_of(tree) is spec.type:
        found, context = SUPPORTED_NODES[spec.type].flatten_fn(tree)
        children = found if context == spec.context else None
    if children is None or len(children) != len(spec.children_specs):
        raise ValueError(f"tree_map: a {type(tree).__name__} does not have the structure of the first tree.")
    return [part for pair in zip(spec.children_specs, children) for part in _parts_at_leaves(*pair)]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, spec = tree_flatten(tree, is_leaf)
    return tree_unflatten(map(func, leaves, *(_parts_at_leaves(spec, rest) for rest in rests)), spec)


def tree_map_only(kinds: Any, /, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    is_chosen = (
        (lambda leaf: isinstance(leaf, kinds)) if isinstance(kinds, type | tuple) or not callable(kinds) else kinds
    )
    return tree_map(lambda leaf: func(leaf) if is_chosen(leaf) else leaf, tree, is_leaf=is_leaf)


add(
    "torch.utils._pytree",
    *(MappingKey, SequenceKey, TreeSpec, _dict_flatten, _dict_flatten_with_keys, _dict_unflatten, register_pytree_node),
    *(tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten),
    SUPPORTED_NODES=SUPPORTED_NODES,
    Context=Any,
    PyTree=Any,
)
