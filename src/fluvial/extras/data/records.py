"""Files that are runs of records, as OFRecord's and OneRec's are: walking and shuffling them."""

from __future__ import annotations

import contextlib
import os
import stat
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fluvial.extras.data import checks
from fluvial.extras.data.buffers import TensorBuffer, assembled, elements, origin
from fluvial.extras.data.readers import Reader, Share
from fluvial.extras.data.seeds import random_at

_MOST_OPEN_FILES = 32


class Format(NamedTuple):
    """Each function raises ValueError for damage. The first two take a file's descriptor, its size and an offset."""

    end_of: Callable[[int, int, int], int]
    payload_at: Callable[[int, int, int], bytes]
    parse: Callable[[bytes], Any]


def read_exactly(file: int, count: int, offset: int) -> bytes:
    if len(content := os.pread(file, count, offset)) != count:
        raise ValueError(f"it ends after {len(content)} of the next {count} bytes")
    return content


class Record(NamedTuple):
    path: str
    offset: int
    array: np.ndarray
    parse: Callable[[bytes], Any] | None  # which gave `content`
    content: Any

    def __str__(self) -> str:
        return f"the record at offset {self.offset} of {self.path!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (self.path, self.offset, self.array, None, None)


def parsed(caller: str, batch: TensorBuffer, parse: Callable[[bytes], Any]) -> list[Any]:
    """The content of each serialized record in `batch`. A reader has usually worked it out already."""
    contents = []
    for index, array in enumerate(elements(caller, batch)):
        record = batch._origins[index] if batch._origins else None
        is_ready = isinstance(record, Record) and record.array is array and record.parse is parse
        try:
            contents.append(record.content if record and is_ready else parse(array.tobytes()))
        except ValueError as fault:
            raise RuntimeError(f"{caller}: {origin(batch, index)} is damaged, or of another format: {fault}.") from None
    return contents


class Shuffling(NamedTuple):
    capacity: int  # of the pool that runs are drawn from; 1 keeps the order
    run: int  # how many records stay together
    reorders_files: bool


Place = tuple[int, int, int]  # an epoch, a file's turn in that epoch, and an offset


class _OpenFiles(dict[str, int]):
    def __missing__(self, path: str) -> int:
        if len(self) >= _MOST_OPEN_FILES:
            self.close()
        return self.setdefault(path, os.open(path, os.O_RDONLY))

    def close(self) -> None:
        while self:
            os.close(self.popitem()[1])


class _RecordFiles:
    """The pool holds places and not records, so a bookmark is small. It is emptied before the next epoch begins."""

    def __init__(self, paths: Sequence[str], format: Format, parses: bool, share: Share, shuffling: Shuffling) -> None:
        self.format, self.parses, self.share, self.shuffling = format, parses, share, shuffling
        found = [(path, os.stat(path)) for path in paths]
        if odd := [path for path, status in found if not stat.S_ISREG(status.st_mode)]:
            raise ValueError(f"{odd[0]!r} is not a regular file, so it cannot be read as records.")
        self.files = [(path, status.st_size) for path, status in found if status.st_size]
        if not self.files:
            raise checks.damaged(paths[0], 0, "it is empty, and this rank has no other file with records")
        self.fingerprint = zlib.crc32(repr([size for _, size in self.files]).encode())
        self._orders: dict[tuple[int, int], list[int]] = {}

    def _file_at(self, seed: int, epoch: int, turn: int) -> tuple[str, int]:
        if not (epoch and self.shuffling.reorders_files):
            return self.files[turn]
        if (order := self._orders.get((seed, epoch))) is None:
            order = random_at(seed, self.share.shard, epoch, 1).permutation(len(self.files)).tolist()
            self._orders = {(seed, epoch): order}
        return self.files[order[turn]]

    def _run_from(self, place: Place, seed: int, files: _OpenFiles, records: list[Record] | None) -> Place:
        """The place after the run. Its records are read only if there is a list for them."""
        epoch, turn, offset = place
        end_of, payload_at, parse = self.format
        for _ in range(self.shuffling.run):
            path, size = self._file_at(seed, epoch, turn)
            try:
                if records is not None:
                    payload = payload_at(files[path], size, offset)
                    content = (parse, parse(payload)) if self.parses else (None, None)
                    records.append(Record(path, offset, np.frombuffer(payload, np.uint8), *content))
                    if len(records) % self.shuffling.run == 0:
                        break  # the next place is known already
                offset = end_of(files[path], size, offset)
            except ValueError as fault:
                raise checks.damaged(path, offset, fault) from None
            if offset == size:
                epoch, turn, offset = (epoch, turn + 1, 0) if turn + 1 < len(self.files) else (epoch + 1, 0, 0)
        return epoch, turn, offset

    def _draw(self, seed: int, number: int, places: list[Place], files: _OpenFiles) -> list[Place]:
        """Takes a batch's runs out of `places`, which is the pool and then the first place that it has not had."""
        capacity, count = self.shuffling.capacity, self.share.batch_size // self.shuffling.run
        draws = random_at(seed, self.share.shard, number).random_sample(count).tolist() if capacity > 1 else [0] * count
        upcoming, drawn = places.pop(), []
        for draw in draws:
            while len(places) < capacity and (not places or places[0][0] == upcoming[0]):
                places.append(upcoming)
                upcoming = self._run_from(upcoming, seed, files, None)
            chosen = int(draw * len(places))
            places[chosen], places[-1] = places[-1], places[chosen]
            drawn.append(places.pop())
        places.append(upcoming)
        return drawn

    def read(self, seed: int, number: int, bookmark: list[Place] | None) -> tuple[list[Record], list[Place]]:
        places, records = list(bookmark or [(0, 0, 0)]), list[Record]()
        with contextlib.closing(_OpenFiles()) as files:
            for earlier in range(0 if bookmark else number):
                self._draw(seed, earlier, places, files)
            for place in self._draw(seed, number, places, files):
                self._run_from(place, seed, files, records)
        return records, places


class RecordReader(Reader):
    _source: _RecordFiles | None

    def _open(self, paths: Sequence[str], format: Format, parses: bool, shuffling: Shuffling, seed: int | None) -> None:
        shard, shards, _ = self._share
        if len(paths) < shards:
            raise ValueError(
                f"{type(self).__name__}: {shards} shards need a file each, but got {len(paths)}. Write more parts."
            )
        self._shuffling, self._file_count = shuffling, len(paths)
        self._choose_seed(seed, is_random=shuffling.capacity > 1 or shuffling.reorders_files)
        if self._spread.shard is not None:
            own = [os.path.abspath(paths[i]) for i in np.array_split(np.arange(len(paths)), shards)[shard]]
            self._source = _RecordFiles(own, format, parses, self._share, shuffling)

    def forward(self) -> Any:
        records = self._next() or []
        return assembled((record.array for record in records), [self.batch_size], self._spread, records)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"files": self._file_count} | self._shuffling._asdict()

    def get_extra_state(self) -> dict[str, Any]:
        places = [number for place in self._bookmark or () for number in place]
        own = {"shard": self._spread.shard, "sizes": self._source and self._source.fingerprint, "places": places}
        return super().get_extra_state() | own

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        self._bookmark_in(state)

    def _bookmark_in(self, state: Mapping[str, Any]) -> list[Place] | None:
        """None for another shard's state, whose count of batches still tells this one where to go."""
        if self._source is None or state["shard"] != self._spread.shard:
            return None
        if state["sizes"] != self._source.fingerprint:
            raise ValueError("the files' sizes have changed since. Use the same files, or start afresh")
        numbers = checks.sizes(type(self).__name__, "places", state["places"])
        places = list(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))
        if any(offset >= self._source._file_at(state["seed"], epoch, turn)[1] for epoch, turn, offset in places):
            raise ValueError("it points past the end of a file")
        return places

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        super().set_extra_state(state)
        self._bookmark = self._bookmark_in(state)
