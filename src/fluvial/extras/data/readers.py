"""What all readers share: sharding, reading ahead, and a position that can be saved."""

from __future__ import annotations

import collections
import os
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from fluvial.core.state import forbid_replay
from fluvial.extras.data import checks
from fluvial.extras.data.exchange import Spread
from fluvial.extras.data.seeds import Resumable, given_seed, new_seed

_BATCHES_AHEAD = 2


class Share(NamedTuple):
    """This rank's part of the work."""

    shard: int
    shards: int
    batch_size: int


class Source(Protocol):
    """Makes one shard's batches. It runs on another thread, so it uses no tensors, and does not hold its reader."""

    def read(self, seed: int, number: int, bookmark: Any) -> tuple[Any, Any]:
        """That batch, and a bookmark that finds the next one quickly. Without one, it has to find its place."""


class _Walk:
    def __init__(self, source: Source, seed: int, number: int, bookmark: Any) -> None:
        self.source, self.seed, self.number, self.bookmark = source, seed, number, bookmark

    def step(self) -> tuple[Any, Any]:
        batch, self.bookmark = self.source.read(self.seed, self.number, self.bookmark)
        self.number += 1
        return batch, self.bookmark


def _stop(pool: ThreadPoolExecutor, process: int, wait: bool) -> None:
    if os.getpid() == process:  # a forked child has neither the thread nor sound locks
        pool.shutdown(wait, cancel_futures=True)


class _Prefetcher:
    def __init__(self, walk: _Walk) -> None:
        self.walk, self.process = walk, os.getpid()
        self.pool = ThreadPoolExecutor(1, "fluvial-reader")
        self.ahead = collections.deque(self.pool.submit(walk.step) for _ in range(_BATCHES_AHEAD))
        weakref.finalize(self, _stop, self.pool, self.process, False)

    def take(self) -> tuple[Any, Any]:
        result = self.ahead.popleft().result()
        self.ahead.append(self.pool.submit(self.walk.step))
        return result


class Reader(Resumable):
    """Each call gives the next batch. A subclass sets `_source`, unless this rank is outside the placement."""

    _source: Source | None = None
    _prefetcher: _Prefetcher | None = None
    _bookmark: Any = None

    def __init__(self, batch_size: int, device: Any, placement: Any, sbp: Any) -> None:
        super().__init__()
        name = type(self).__name__
        if device is not None and placement is not None:
            raise ValueError(f"{name}: got both device={device!r} and a placement. Leave one out.")
        if device is not None and str(device).partition(":")[0] != "cpu":
            raise NotImplementedError(f"{name}: batches are made on the CPU, not on {device!r}. Move them afterwards.")
        self.batch_size = checks.whole(name, "batch_size", batch_size)
        self._spread = spread = Spread.checked(name, placement, sbp)
        own, spare = (self.batch_size, 0) if placement is None else divmod(self.batch_size, spread.shards)
        if spare:
            raise ValueError(f"{name}: {spread.shards} shards cannot share batch_size={batch_size}. Use a multiple.")
        self._share = Share(spread.shard or 0, spread.shards, own)

    def _choose_seed(self, given: int | None, is_random: bool, is_shared: bool = False) -> None:
        self._seed = given_seed(type(self).__name__, given)
        if self._seed is None:
            self._seed = new_seed(is_shared or self._spread.placement is not None) if is_random else 0

    def _settings(self) -> dict[str, Any]:
        return {"reader": type(self).__name__, "batch_size": self.batch_size, "shards": self._share.shards}

    def _next(self) -> Any:
        """The source's next batch, or None outside the placement. After an error, the same batch is tried again."""
        forbid_replay()
        batch = None
        if self._source is not None:
            if self._prefetcher is None or self._prefetcher.process != os.getpid():
                self._prefetcher = _Prefetcher(_Walk(self._source, self._seed or 0, self._batches, self._bookmark))
            try:
                batch, self._bookmark = self._prefetcher.take()
            except BaseException:
                self.close()
                raise
        self._batches += 1
        return batch

    def close(self) -> None:
        """End the thread that reads ahead, as dropping the reader does. A later call goes on from the same place.

        >>> coin = flow.nn.CoinFlip(probability=1.0)
        >>> coin(), coin.close(), coin()
        (tensor([1], dtype=fluvial.int8), None, tensor([1], dtype=fluvial.int8))
        """
        if (prefetcher := self._prefetcher) is not None:
            self._prefetcher = None
            _stop(prefetcher.pool, prefetcher.process, True)

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        super().set_extra_state(state)
        self.close()
        self._bookmark = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_prefetcher": None}
