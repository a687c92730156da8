"""`associative_scan`, which state-space models call while they are being compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import fluvial as flow
from fluvial import Tensor
from fluvial.mock.for_torch.pytree import tree_flatten, tree_leaves, tree_map
from fluvial.mock.registry import add


def _scanned(combine: Callable[[Any, Any], Any], xs: Any, length: int) -> Any:
    """Along the first dimension. Scanning the pairs gives every other result, so the work stays linear."""
    if length < 2:
        return xs
    pairs = combine(tree_map(lambda x: x[:-1:2], xs), tree_map(lambda x: x[1::2], xs))
    odds = _scanned(combine, pairs, length // 2)
    evens = combine(tree_map(lambda x: x[: (length - 1) // 2], odds), tree_map(lambda x: x[2::2], xs))

    def interleaved(x: Tensor, odd: Tensor, even: Tensor) -> Tensor:
        return flow.cat([x[:1], flow.stack([odd[: len(even)], even], 1).flatten(0, 1), odd[len(even) :]])

    return tree_map(interleaved, xs, odds, evens)


def associative_scan(
    combine_fn: Callable[[Any, Any], Any], xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    """`combine_fn` sees one step's slices under `vmap`, which serves for either mode."""
    if combine_mode not in ("pointwise", "generic"):
        raise ValueError(f"associative_scan: combine_mode must be 'pointwise' or 'generic', not {combine_mode!r}.")
    leaves, structure = tree_flatten(xs)
    if not all(isinstance(x, Tensor) for x in leaves) or len(lengths := {x.size(dim) for x in leaves}) != 1:
        raise ValueError(f"associative_scan: expected tensors that all have one size in dimension {dim}.")

    @flow.vmap
    def combine(left: list[Tensor], right: list[Tensor]) -> list[Tensor]:
        return tree_leaves(combine_fn(structure.unflatten(left), structure.unflatten(right)))

    def oriented(x: Tensor) -> Tensor:
        return x.flip(0) if reverse else x

    results = _scanned(combine, [oriented(x.movedim(dim, 0)) for x in leaves], lengths.pop())
    return structure.unflatten(oriented(x).movedim(0, dim) for x in results)


add("torch._higher_order_ops.associative_scan", associative_scan)
