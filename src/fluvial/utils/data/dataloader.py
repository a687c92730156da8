"""The loader."""

from __future__ import annotations

import itertools
import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from fluvial.backends.cuda.runtime import device_count
from fluvial.core import trees
from fluvial.core.namespaces import publish
from fluvial.distributed.defaults import is_global_by_default, making_tensors_in
from fluvial.ops import Generator
from fluvial.utils.data.collation import default_collate, default_convert
from fluvial.utils.data.dataset import IterableDataset
from fluvial.utils.data.pool import Pool
from fluvial.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, batch_count, new_seed
from fluvial.utils.data.worker import Fetcher, Signal, get_worker_info

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

T = TypeVar("T", covariant=True)
_FIXED = "batch_size", "batch_sampler", "dataset", "drop_last", "persistent_workers", "sampler"


def _refuse(is_wrong: Any, complaint: str) -> None:
    if is_wrong:
        raise ValueError(f"DataLoader: {complaint}")


class _Endless:
    """A stream's sampler."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class DataLoader(Generic[T]):
    """Batches of a dataset's examples. With `num_workers`, other processes prepare them ahead of time.

    Each worker seeds fluvial, NumPy and `random` with a number of its own, drawn from `generator` for each epoch.
    What a worker raises is raised here, and a worker that dies gives a `RuntimeError`.

    >>> list(DataLoader(range(3), batch_size=2))
    [tensor([0, 1]), tensor([2])]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        _refuse(min(num_workers, timeout) < 0, f"num_workers={num_workers} and timeout={timeout} cannot be negative.")
        needs_workers = prefetch_factor is not None or persistent_workers or multiprocessing_context or timeout
        _refuse(
            needs_workers and not num_workers,
            "prefetch_factor, persistent_workers, multiprocessing_context and timeout need num_workers > 0.",
        )
        _refuse(prefetch_factor is not None and prefetch_factor < 1, f"prefetch_factor={prefetch_factor} is below 1.")
        _refuse(
            is_stream and (shuffle or sampler is not None or batch_sampler is not None),
            "an IterableDataset has an order of its own. Leave out shuffle, sampler and batch_sampler.",
        )
        _refuse(shuffle and sampler is not None, "the sampler decides the order. Leave out shuffle.")
        _refuse(
            batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last),
            "the batch_sampler decides the batches. Leave out batch_size, shuffle, sampler and drop_last.",
        )
        _refuse(batch_size is None and drop_last, "with batch_size=None, there is no last batch to drop.")
        if (pin_memory or pin_memory_device) and not device_count():
            warnings.warn("DataLoader: there is no accelerator, so no memory is pinned.", stacklevel=2)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)

        if is_stream:
            sampler = _Endless()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.pin_memory, self.pin_memory_device, self.in_order = pin_memory, pin_memory_device, in_order
        self._pool: Pool | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse(name in _FIXED and "_pool" in vars(self), f"{name} cannot be changed. Make another loader.")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._index_sampler)

    def __iter__(self) -> _Epoch:
        if is_global_by_default():  # which forked workers would inherit
            with making_tensors_in(None):
                return DataLoader.__iter__(self)
        # Drawn with or without workers, so that their number does not change what is drawn next.
        seed, tasks = new_seed(self.generator), iter(self._index_sampler)
        is_batched = self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, is_batched, self.batch_size or 1, self.drop_last)
        if not self.num_workers:
            fetcher.restart()
            return _Epoch(self, lambda: fetcher.fetch(next(tasks)))
        pool = self._pool
        if pool is None or not pool.close.alive:
            context = self.multiprocessing_context or multiprocessing
            pool = Pool(context, self.num_workers, fetcher, seed, self.worker_init_fn)
        self._pool = pool if self.persistent_workers else None
        pool.begin(tasks, self.prefetch_factor or 2, self.timeout)
        take = pool.next_batch if self.persistent_workers else pool.next_batch_or_close
        return _Epoch(self, lambda: take(self.timeout, self.in_order))


def _pinned(item: Any) -> Any:
    return item.pin_memory() if hasattr(item, "pin_memory") else item


class _Epoch(Iterator[Any]):
    """Unlike a generator, it can go on after a batch has failed."""

    def __init__(self, loader: DataLoader[Any], take: Callable[[], Any]) -> None:
        self._loader, self._take = loader, take

    def __next__(self) -> Any:
        if is_global_by_default():  # each rank's batch is its own, not the whole of a global one
            with making_tensors_in(None):
                return next(self)
        if (batch := self._take()) is Signal.EXHAUSTED:
            self._take = lambda: Signal.EXHAUSTED  # which lets go of the pool
            raise StopIteration
        return trees.map_leaves(_pinned, batch) if self._loader.pin_memory and device_count() else batch

    def __len__(self) -> int:
        return len(self._loader)


publish(globals())
