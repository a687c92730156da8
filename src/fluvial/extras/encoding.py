"""Numbers for categories that are not known beforehand. It reads the keys, since each id depends on those before."""

from __future__ import annotations

import numpy as np

from fluvial import nn, ops
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType


def categorical_ordinal_encode(
    table: Tensor, size: Tensor, input_tensor: Tensor, hash_precomputed: bool = True
) -> Tensor:
    """Each key's id. A new key gets the next, from 1, and the key 0 always gets 0.

    `table` is a hash table of (key, id) pairs, and `size` counts them. Both start as zeros, and change in place.

    >>> table, size = flow.zeros(8, dtype=flow.int64), flow.zeros(1, dtype=flow.int64)
    >>> categorical_ordinal_encode(table, size, flow.tensor([7, 3, 7, 0]))
    tensor([1, 2, 1, 0])
    """
    _check(table, size, input_tensor, hash_precomputed)
    pairs, count = table.numpy(force=True).reshape(-1, 2), int(size)
    keys, firsts, inverse = np.unique(input_tensor.numpy(force=True), return_index=True, return_inverse=True)
    ids, added = np.zeros_like(keys), dict[int, tuple[int, int]]()  # `added` has a pair for each slot
    for number in np.argsort(firsts):
        if key := int(keys[number]):
            slot = _slot_for(key, pairs, added)
            if not pairs[slot, 0]:
                added[slot] = key, count + len(added) + 1
            ids[number] = added.get(slot, pairs[slot])[1]
    if added:
        places = np.array(list(added))[:, None] * 2 + [0, 1]
        table[table.new_tensor(places, dtype=dtypes.int64)] = table.new_tensor(list(added.values()))
        size += len(added)
    return input_tensor.new_tensor(ids[inverse].reshape(input_tensor.shape))


def _slot_for(key: int, pairs: np.ndarray, added: dict[int, tuple[int, int]]) -> int:
    """Where `key` is, or else the first free slot."""
    for probe in range(len(pairs)):
        slot = (key % 2**64 + probe) % len(pairs)
        if slot not in added and pairs[slot, 0] in (0, key):
            return slot
    raise RuntimeError(f"categorical_ordinal_encode: the table is full at {len(pairs)} keys. Give it more capacity.")


def _check(table: Tensor, size: Tensor, keys: Tensor, hash_precomputed: bool) -> None:
    name, tensors = "categorical_ordinal_encode", (table, size, keys)
    if not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"{name}: expected three tensors, but got {[type(x).__name__ for x in tensors]}.")
    if not hash_precomputed:
        raise NotImplementedError(f"{name}: `hash_precomputed` must be true, as in OneFlow. Hash the keys first.")
    if {x.dtype for x in tensors} not in ({dtypes.int32}, {dtypes.int64}):
        raise RuntimeError(f"{name}: all three must be int32, or int64, but are {[x.dtype for x in tensors]}.")
    if table.ndim != 1 or len(table) % 2 or size.numel() != 1:
        shapes = f"{list(table.shape)} and {list(size.shape)}"
        raise RuntimeError(f"{name}: expected a table of [2 * capacity] and a size of [1], but got {shapes}.")


class CategoricalOrdinalEncoder(nn.Module):
    """`categorical_ordinal_encode`, with room for `capacity` keys in its own buffers.

    >>> encoder = CategoricalOrdinalEncoder(4)
    >>> encoder(flow.tensor([7, 3])), encoder(flow.tensor([9, 7]))
    (tensor([1, 2]), tensor([3, 1]))
    """

    table: Tensor
    size: Tensor

    def __init__(self, capacity: int, dtype: DType = dtypes.int64) -> None:
        super().__init__()
        if capacity < 1:
            raise ValueError(f"CategoricalOrdinalEncoder: `capacity` must be positive, but got {capacity}.")
        if dtype not in (dtypes.int32, dtypes.int64):
            raise TypeError(f"CategoricalOrdinalEncoder: the keys' `dtype` must be int32 or int64, but got {dtype}.")
        self.register_buffer("table", ops.zeros(2 * capacity, dtype=dtype))
        self.register_buffer("size", ops.zeros(1, dtype=dtype))

    def forward(self, input: Tensor) -> Tensor:
        return categorical_ordinal_encode(self.table, self.size, input)
