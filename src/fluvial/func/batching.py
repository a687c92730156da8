"""`vmap`. A batched tensor wraps one whose first dimension is the batch; no rule loops over that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fluvial.core import trees
from fluvial.core.caches import PlanCache
from fluvial.core.errors import error
from fluvial.core.generator import default_generator
from fluvial.core.level import Level, next_depth
from fluvial.core.meta import meta_of
from fluvial.core.primitive import Call
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, blank, wrapper
from fluvial.distributed.randomness import bookmark
from fluvial.primitives.creation import flat_indices
from fluvial.primitives.joining import concatenate
from fluvial.primitives.mutation import write
from fluvial.primitives.pointwise import aligned

_member_metas = PlanCache(4096)
# Odd, and about 2^64 over the golden ratio: its multiples are far from each other and from any count of draws.
_STREAM_SPACING = 0x9E3779B97F4A7C15 - 2**64

R = TypeVar("R")


class Batching(Level):
    def __init__(self, size: int, randomness: str) -> None:
        self.depth, self.size, self.randomness = next_depth(), size, randomness

    def wrap(self, batch: Tensor) -> Tensor:
        whole = batch._meta
        meta = _member_metas.get(whole) or _member_metas.remember(
            whole, meta_of(whole.shape[1:], whole.dtype, whole.device, whole.strides[1:])
        )
        return wrapper(self, meta, batch)

    def _unwrap(self, operands: Sequence[Tensor]) -> tuple[list[Tensor], list[bool]]:
        if not self.is_open:
            raise error(RuntimeError, "a batched tensor escaped from `vmap`. Return it from the function instead.")
        batched = [x._level is self for x in operands]
        return [x._inner if is_batched else x for x, is_batched in zip(operands, batched)], batched

    def apply(self, call: Call, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        results = call.primitive.batch(call, self.size, *self._unwrap(operands))
        return [self.wrap(result) for result in results] if type(results) is tuple else [self.wrap(results)]

    def write(self, destination: Tensor, source: Tensor) -> None:
        write(*aligned(*self._unwrap((destination, source)), destination.ndim))

    def adopt(self, tensor: Tensor) -> None:
        raise error(
            RuntimeError,
            "vmap cannot write a batch of values into a tensor that is not batched."
            " Use the out-of-place form, or make the tensor with `x.new_zeros` or `zeros_like(x)` from a batched x.",
        )

    def unwrap_to_read(self, tensor: Tensor) -> Tensor:
        raise error(
            RuntimeError,
            "inside `vmap` a tensor has a value for each member of the batch, so Python cannot read it."
            " Use `where` in place of a branch.",
        )

    def vary_stream(self, stream: Tensor) -> Tensor:
        if self.randomness == "error":
            raise error(RuntimeError, "vmap met a random op. Pass randomness='different' or randomness='same'.")
        if self.randomness == "same":
            return stream
        members = self.wrap(flat_indices(blank((self.size,))) + 1)
        return (stream * _STREAM_SPACING + members) * _STREAM_SPACING


def dims_for(role: str, dims: Any, tree: Any) -> list[int | None]:
    """One dimension for each leaf of `tree`. `dims` has its structure, but may stop at any node."""
    if dims is None or type(dims) is int:
        return [dims] * len(trees.flatten(tree)[0])
    if isinstance(dims, dict) and isinstance(tree, dict) and dims.keys() == tree.keys():
        return [dim for key in tree for dim in dims_for(role, dims[key], tree[key])]
    if isinstance(dims, tuple | list) and isinstance(tree, tuple | list) and len(dims) == len(tree):
        return [dim for pair in zip(dims, tree) for dim in dims_for(role, *pair)]
    raise ValueError(f"vmap: {role} must be ints or None, nested like what they describe, but got {dims!r}.")


def _moved(tensor: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(tensor.ndim))
    order.insert(destination % tensor.ndim, order.pop(source))
    return tensor if order == sorted(order) else tensor.permute(order)


def _batch_first(leaf: Any, dim: int) -> Tensor:
    if not isinstance(leaf, Tensor):
        raise ValueError(f"vmap: a {type(leaf).__name__} cannot be mapped over. Give it None in in_dims.")
    if not -leaf.ndim <= dim < leaf.ndim:
        raise ValueError(f"vmap: in_dims has {dim} for a tensor of {leaf.ndim} dimensions.")
    return _moved(leaf, dim, 0)


def _unbatched(level: Batching, leaf: Any, dim: int | None) -> Any:
    is_batched = isinstance(leaf, Tensor) and leaf._level is level
    if dim is None:
        if is_batched:
            raise ValueError("vmap: out_dims is None for a result that differs across the batch. Give a dimension.")
        return leaf
    if not isinstance(leaf, Tensor):
        raise ValueError(f"vmap: the function must return tensors, but returned {type(leaf).__name__}.")
    if not -leaf.ndim - 1 <= dim <= leaf.ndim:
        raise IndexError(f"vmap: out_dims has {dim} for a result of {leaf.ndim + 1} dimensions.")
    return _moved(leaf._inner if is_batched else leaf.expand(level.size, *leaf.shape), 0, dim)


def vmap(
    func: Callable[..., R],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., R]:
    """Map `func` over a dimension of its tensor arguments, with one call of each primitive for the whole batch.

    With `chunk_size`, it takes the batch that many members at a time, to bound memory.

    >>> vmap(lambda row: row @ row)(flow.tensor([[1.0, 2.0], [3.0, 4.0]]))
    tensor([ 5., 25.])
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'different' or 'same', but got {randomness!r}.")

    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size must be None or positive, but got {chunk_size}.")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten(args)
        dims = dims_for("in_dims", in_dims, args)
        batches = {n: _batch_first(leaf, dim) for n, (leaf, dim) in enumerate(zip(leaves, dims)) if dim is not None}
        sizes = {batch.shape[0] for batch in batches.values()}
        if len(sizes) != 1:
            raise ValueError(f"vmap: expected mapped dimensions of one size, but got sizes {sorted(sizes)}.")
        size = sizes.pop()

        def run(part: dict[int, Tensor]) -> tuple[list[Any], list[int | None], trees.Structure]:
            level = Batching(len(next(iter(part.values()))), randomness)
            given = [level.wrap(part[number]) if number in part else leaf for number, leaf in enumerate(leaves)]
            with level.in_force():
                returned = func(*trees.unflatten(structure, given), **kwargs)
            results, nesting = trees.flatten(returned)
            is_lone_result = nesting is None and isinstance(out_dims, tuple)
            dims = dims_for("out_dims", out_dims, (returned,) if is_lone_result else returned)
            return [_unbatched(level, leaf, dim) for leaf, dim in zip(results, dims)], dims, nesting

        if chunk_size is None or chunk_size >= size:
            results, _, nesting = run(batches)
            return trees.unflatten(nesting, results)
        chunks, rewind = [], bookmark(default_generator)
        for part in zip(*(x.split(chunk_size) for x in batches.values())):
            if randomness == "same":
                if state.recorder is not None:
                    state.recorder.forbid_replay()  # a replay would draw again for each chunk
                rewind()
            chunks.append(run(dict(zip(batches, part))))
        _, dims, nesting = chunks[0]
        return trees.unflatten(nesting, map(_joined, zip(*(chunk[0] for chunk in chunks)), dims))

    return mapped


def _joined(parts: Sequence[Any], dim: int | None) -> Any:
    return parts[0] if dim is None else concatenate(*parts, attributes=(dim % parts[0].ndim - parts[0].ndim,))
