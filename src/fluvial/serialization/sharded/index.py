"""The file that says what a sharded checkpoint holds, and where. To replace it is to replace the checkpoint."""

from __future__ import annotations

import json
import math
import os
import re
import zlib
from typing import Any, NamedTuple

import numpy as np

from fluvial.core.primitive import Piece
from fluvial.ir import dtypes
from fluvial.serialization import files

VERSION = 1
INDEX = "index.safetensors"
SHARDS = re.compile("shards-[0-9a-f]{32}")


class Block(NamedTuple):
    """A box of a tensor's elements, which lies under `key` in the file of `rank`."""

    rank: int
    key: str
    start: list[int]
    shape: list[int]
    crc32: int

    @property
    def piece(self) -> Piece:
        return Piece(tuple(self.start), tuple(self.shape))


class Stored(NamedTuple):
    dtype: dtypes.dtype
    shape: tuple[int, ...]
    blocks: list[Block]


class Index(NamedTuple):
    shards: str  # the folder of the ranks' files
    structure: Any
    tensors: dict[str, Stored]

    def file_of(self, rank: int) -> str:
        return os.path.join(self.shards, f"rank-{rank:d}.safetensors")


def checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def path_inside(folder: str, name: str) -> str:
    path, root = os.path.join(folder, name), os.path.realpath(folder)
    if os.path.commonpath([root, os.path.realpath(path)]) != root:
        raise RuntimeError(f"load: {path!r} is a link that leads out of the checkpoint. Copy the file into its place.")
    if not os.path.isfile(path):
        raise FileNotFoundError(f"load: {path!r} is missing, so {folder!r} is not a whole sharded checkpoint.")
    return path


def write_index(folder: str, index: Index) -> None:
    tensors = {
        name: {"dtype": dtype._numpy.name, "shape": shape, "blocks": [block._asdict() for block in blocks]}
        for name, (dtype, shape, blocks) in index.tensors.items()
    }
    text = json.dumps(index._asdict() | {"tensors": tensors}, separators=(",", ":"), allow_nan=False)
    metadata = {"version": str(VERSION), "index": text, "crc32": f"{zlib.crc32(text.encode()):08x}"}
    files.write(os.path.join(folder, INDEX), {}, {f"fluvial.sharded.{key}": metadata[key] for key in metadata})


def _stored(dtype: str, shape: list[int], blocks: list[dict[str, Any]]) -> Stored:
    stored = Stored(dtypes.BY_NAME[dtype], tuple(shape), [Block(**block) for block in blocks])
    files.check_shape(shape)
    for rank, _, start, sizes, _ in stored.blocks:
        is_whole = all(type(n) is int and 0 <= n < 2**63 for n in (rank, *start, *sizes))
        if not is_whole or any(first + n > end for first, n, end in zip(start, sizes, shape, strict=True)):
            raise ValueError("a block lies outside its tensor")
    if sum(math.prod(block.shape) for block in stored.blocks) != math.prod(shape):
        raise ValueError("blocks do not add up to their tensor")
    return stored


def read_index(folder: str) -> Index:
    with open(path := path_inside(folder, INDEX), "rb") as file:
        metadata = files.read(file)[1]
    version, text, crc = (metadata.get(f"fluvial.sharded.{key}", "") for key in ("version", "index", "crc32"))
    files.check_version(folder, version, VERSION)
    if version != str(VERSION) or crc != f"{zlib.crc32(text.encode()):08x}":
        raise files.damaged(path, "its contents do not match their checksum")
    try:
        index = Index(**json.loads(text))
        if not SHARDS.fullmatch(index.shards):
            raise ValueError(f"{index.shards!r} is not the name of a folder of shards")
        entries: Any = index.tensors
        return index._replace(tensors={name: _stored(**entry) for name, entry in entries.items()})
    except files.SIGNS_OF_BAD_STRUCTURE as fault:
        raise files.damaged(path, f"its structure is invalid: {fault!r}") from None
