"""Reads any part of a sharded checkpoint's tensors, from the blocks that it overlaps."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fluvial.core.dispatch import fresh
from fluvial.core.meta import meta_of
from fluvial.core.primitive import Piece
from fluvial.core.tensor import Tensor, wrapper
from fluvial.distributed.collectives import nothing
from fluvial.distributed.layout import Layout, overlap
from fluvial.distributed.sharding import sharding
from fluvial.serialization import files
from fluvial.serialization.sharded.index import INDEX, Block, checksum, path_inside, read_index
from fluvial.serialization.structure import Decoder


class Unread(NamedTuple):
    """Stands for a tensor in the outline of a checkpoint."""

    name: str
    shape: tuple[int, ...]


def _slices(part: Piece, held: Piece) -> tuple[Any, ...]:
    return *(slice(first - origin, first - origin + n) for origin, first, n in zip(held.start, *part)), ...


class Reader(contextlib.ExitStack):
    """It closes its files on exit."""

    def __init__(self, folder: Any) -> None:
        super().__init__()
        self._folder = os.fsdecode(folder)
        self._index, self._files = read_index(self._folder), dict[int, Any]()
        self._claims, self._taken = Counter[int](), Counter[tuple[int, int]]()  # bytes, by rank and by file
        for dtype, _, blocks in self._index.tensors.values():
            for block in blocks:
                self._claims[block.rank] += math.prod(block.shape) * dtype.itemsize

    def outline(self) -> Any:
        """The saved object, with an `Unread` for each tensor."""
        tensors = self._index.tensors

        class Outliner(Decoder):
            def tensor(self, name: str, *args: bool, **flags: bool) -> Any:
                return Unread(name, tensors[name].shape)

        return self._decoded(Outliner({}))

    def contents(self, make: Callable[[str], Tensor]) -> Any:
        """The saved object, with the tensors that `make` gives for their names."""
        return self._decoded(Decoder({name: make(name) for name in self._index.tensors}))

    def _decoded(self, decoder: Decoder) -> Any:
        try:
            return decoder.decode(self._index.structure)
        except files.SIGNS_OF_BAD_STRUCTURE as fault:
            raise files.damaged(os.path.join(self._folder, INDEX), f"its structure is invalid: {fault!r}") from None

    def tensor(self, name: str, layout: Layout | None = None) -> Tensor:
        """A whole local tensor, or a global one in a `layout` without partial sums."""
        dtype, shape, _ = self._index.tensors[name]
        if layout is None:
            return self._part(name, Piece((0,) * len(shape), shape))
        index = layout.placement._index
        piece = (
            nothing() if index is None else self._part(name, layout.piece(shape, index)).to(layout.placement._device)
        )
        return wrapper(sharding, meta_of(shape, dtype).with_layout(layout), piece)

    def _part(self, name: str, wanted: Piece) -> Tensor:
        dtype, _, blocks = self._index.tensors[name]
        needed = [(block, shared) for block in blocks if all((shared := overlap(block.piece, wanted)).shape)]
        for rank in {block.rank for block, _ in needed} - self._files.keys():
            self._open(rank)  # before any memory is taken on the index's word
        result = fresh(meta_of(wanted.shape, dtype))
        memory = np.ndarray(wanted.shape, dtype._numpy, result._data)
        memory.fill(0)  # a forged index could leave gaps
        for block, shared in needed:
            memory[_slices(shared, wanted)] = self._block(block, dtype._numpy)[_slices(shared, block.piece)]
        return result

    def _open(self, rank: int) -> None:
        import safetensors

        status = os.stat(path := path_inside(self._folder, self._index.file_of(rank)))
        self._taken[file := (status.st_dev, status.st_ino)] += self._claims[rank]  # links give a file many names
        with self._reading(rank):
            if self._taken[file] > status.st_size:
                raise ValueError(f"the index expects {self._taken[file]} bytes in it, but it has {status.st_size}")
            self._files[rank] = self.enter_context(safetensors.safe_open(path, "np"))

    def _block(self, block: Block, dtype: np.dtype[Any]) -> np.ndarray:
        with self._reading(block.rank):
            found = self._files[block.rank].get_tensor(block.key)
            if checksum(found) != block.crc32:
                raise ValueError(f"{block.key} does not match its checksum")
            array = found.reshape(-1).view(np.uint8).view(dtype).reshape(block.shape)
        return np.asarray(array.view(np.uint8) != 0) if dtype == np.bool_ else array  # kernels count on 0 and 1

    @contextlib.contextmanager
    def _reading(self, rank: int) -> Iterator[None]:
        import safetensors

        try:
            yield
        except (*files.SIGNS_OF_BAD_STRUCTURE, safetensors.SafetensorError) as fault:
            raise files.damaged(os.path.join(self._folder, self._index.file_of(rank)), str(fault)) from None
