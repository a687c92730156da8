"""Cuts a call's batch into parts, and joins their results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core import trees
from fluvial.core.tensor import Tensor
from fluvial.ops import cat


def split(arguments: Any, count: int, caller: str) -> list[Any]:
    """`count` copies of `arguments`, each with an equal share of every tensor's first dimension."""
    leaves, structure = trees.flatten(arguments)
    for leaf in leaves:
        if isinstance(leaf, Tensor) and (not leaf.ndim or len(leaf) % count or not len(leaf)):
            raise RuntimeError(
                f"{caller}: an input of shape {list(leaf.shape)} does not divide into {count} micro-batches."
                " Make its first dimension a multiple of the accumulation steps."
            )
    columns = [_chunks(leaf, count) if isinstance(leaf, Tensor) else [leaf] * count for leaf in leaves]
    return [trees.unflatten(structure, [column[number] for column in columns]) for number in range(count)]


def _chunks(tensor: Tensor, count: int) -> list[Tensor]:
    """Those of a split batch are split too."""
    return [part.to_global(sbp=tensor.sbp) if tensor.is_global else part for part in tensor.chunk(count)]


def joined(results: Sequence[Any]) -> Any:
    """Tensors are joined along their first dimension, which 0-d ones gain."""
    leaves, structures = zip(*map(trees.flatten, results))

    def join(parts: Sequence[Any]) -> Any:
        return cat([part if part.ndim else part[None] for part in parts]) if isinstance(parts[0], Tensor) else parts[0]

    return trees.unflatten(structures[0], map(join, zip(*leaves)))
