"""`torch.utils._pytree`: nested containers, among which libraries register their own."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from fluvial.mock.registry import add

IsLeaf = Callable[[Any], bool] | None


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
}


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields") and type(tree) not in SUPPORTED_NODES
    kind = NamedTuple if is_named else type(tree)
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


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    columns, specs = zip(*(tree_flatten(each, is_leaf) for each in (tree, *rests)))
    if any(spec != specs[0] for spec in specs[1:]):
        raise ValueError("tree_map: the trees must have the same structure.")
    return tree_unflatten(map(func, *columns), specs[0])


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
