"""Each save writes a new folder of shards, and then the index. Only then does the old folder go."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluvial.core.host import read
from fluvial.core.primitive import Piece
from fluvial.core.tensor import Tensor
from fluvial.distributed.env import get_rank
from fluvial.distributed.job import IN_STEP
from fluvial.distributed.layout import layout_of
from fluvial.distributed.relayout import in_layout
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.unison import on_rank, together
from fluvial.serialization import drafts, files
from fluvial.serialization.sharded.index import (
    INDEX,
    SHARDS,
    Block,
    Index,
    Stored,
    checksum,
    read_index,
    write_index,
)
from fluvial.serialization.structure import Encoder, storable

# A reader takes a block whole, to check it, so this bounds what it reads and holds beyond its own share.
BLOCK_BYTES = 2**22


def _summed(tensor: Tensor) -> Tensor:
    if tensor.is_local or partial_sum not in tensor.sbp:
        return tensor.detach()
    return in_layout(tensor.detach(), layout_of(tensor).replacing(partial_sum, broadcast))


def _own_pieces(tensors: dict[str, Tensor]) -> Iterator[tuple[str, tuple[int, ...], np.ndarray]]:
    """Of the ranks that hold a piece, the one that has least to write so far takes it. All make the same choice."""
    loads: Counter[int] = Counter()
    for name, tensor in tensors.items():
        if tensor.is_local:
            if get_rank() == 0:
                yield name, (0,) * tensor.ndim, read(tensor)
            continue
        layout, holders = layout_of(tensor), dict[Piece, list[int]]()
        for index, rank in enumerate(layout.placement._ranks):
            holders.setdefault(layout.piece(tensor.shape, index), []).append(rank)
        for piece, ranks in holders.items():
            loads[writer := min(ranks, key=loads.__getitem__)] += math.prod(piece.shape) * tensor.dtype.itemsize
            if writer == get_rank():
                yield name, piece.start, read(tensor.to_local())


def _blocks(start: tuple[int, ...], array: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Halves of halves of the outermost dimension, which need no copy of a contiguous array."""
    if array.nbytes > BLOCK_BYTES:
        dim = next(dim for dim, size in enumerate(array.shape) if size > 1)
        first, second = np.array_split(array, 2, dim)
        yield from _blocks(start, first)
        yield from _blocks((*start[:dim], start[dim] + first.shape[dim], *start[dim + 1 :]), second)
    elif array.size:
        yield start, np.asarray(array, order="C")


def _write_shard(path: str, tensors: dict[str, Tensor]) -> list[tuple[str, Block]]:
    arrays, written = {}, []
    for name, corner, piece in _own_pieces(tensors):
        for start, array in _blocks(corner, piece):
            arrays[key := f"{name}{list(start)}"] = storable(array)
            written.append((name, Block(get_rank(), key, list(start), list(array.shape), checksum(array))))
    if arrays:
        if not os.path.isdir(folder := os.path.dirname(path)):
            raise RuntimeError(f"save: rank {get_rank()} cannot see {folder!r}. Use a folder that all ranks share.")
        files.write(path, arrays, {"format": "pt"})
    return written


def _begin(folder: str) -> str:
    _remove_unused_shards(folder)  # first, since what killed saves have left may fill the disk
    drafts.make_folders(os.path.join(folder, shards := f"shards-{uuid.uuid4().hex}"))
    return shards


def _commit(folder: str, index: Index, written: list[list[tuple[str, Block]]]) -> None:
    for blocks in written:
        for name, block in blocks:
            index.tensors[name].blocks.append(block)
    if os.path.islink(path := os.path.join(folder, INDEX)):
        raise RuntimeError(f"save: {path!r} is a link, which `load` would not follow. Remove it.")
    write_index(folder, index)
    _remove_shards_but(index.shards, folder)


def _remove_unused_shards(folder: str) -> None:
    with contextlib.suppress(OSError, RuntimeError):  # an index that cannot be read may need any of them
        _remove_shards_but(read_index(folder).shards if INDEX in os.listdir(folder) else None, folder)


def _remove_shards_but(kept: str | None, folder: str) -> None:
    for name in os.listdir(folder):
        if SHARDS.fullmatch(name) and name != kept:
            shutil.rmtree(os.path.join(folder, name), ignore_errors=True)


def write(obj: Any, folder: Any) -> None:
    encoder, structure = Encoder(), list[Any]()

    def survey() -> tuple[str, list[Any]]:
        structure.append(encoder.encode(obj))
        found = encoder.tensors.items()
        return os.fsdecode(folder), [
            (name, x.is_global and (x.shape, x.dtype, x.placement, x.sbp)) for name, x in found
        ]

    (folder, facts), *others = together("sharded save", survey)
    for rank, (path, own) in enumerate(others, 1):
        if path != folder:
            raise RuntimeError(f"save: rank 0 saves to {folder!r}, but rank {rank} to {path!r}. Pass one folder.")
        if own != facts:
            names = sorted({name for name, _ in set(own) ^ set(facts)}) or "order"
            raise RuntimeError(f"save: the tensors of ranks 0 and {rank} differ in {names}. {IN_STEP}")
    tensors = {name: _summed(tensor) for name, tensor in encoder.tensors.items()}
    stored = {name: Stored(x.dtype, tuple(x.shape), []) for name, x in tensors.items()}
    try:
        index = Index(on_rank(0, "sharded save", lambda: _begin(folder)), structure[0], stored)
        path = os.path.join(folder, index.file_of(get_rank()))
        written = together("sharded save", lambda: _write_shard(path, tensors))
        on_rank(0, "sharded save", lambda: _commit(folder, index, written))
    except Exception:
        if get_rank() == 0:
            _remove_unused_shards(folder)
        raise
