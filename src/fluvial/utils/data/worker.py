"""What fetches batches: in the loader's own process, or as the life of a worker."""

from __future__ import annotations

import dataclasses
import enum
import os
import queue
import random
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from fluvial.backends.llvm.pool import set_num_threads
from fluvial.ops import manual_seed
from fluvial.utils.data.collation import default_collate
from fluvial.utils.data.dataset import IterableDataset, examples_at, gathered
from fluvial.utils.data.sampler import in_batches
from fluvial.utils.data.transport import Parcel

_SECONDS_BETWEEN_LOOKS = 1  # at whether the parent lives


class Signal(enum.Enum):
    RESTART = "a new epoch begins"
    STOP = "the worker is to end"
    EXHAUSTED = "the worker's stream has ended"


@dataclasses.dataclass
class Fetcher:
    """Turns what a sampler gives into a batch. For a stream, it only takes the next."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int
    drops_last: bool
    _stream: Iterator[Any] | None = None

    def restart(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            examples = iter(self.dataset)
            self._stream = in_batches(examples, self.batch_size, self.drops_last) if self.is_batched else examples

    def fetch(self, index: Any) -> Any:
        if self._stream is not None:
            taken = next(self._stream, Signal.EXHAUSTED)
            return taken if taken is Signal.EXHAUSTED else self.collate(taken)
        if not self.is_batched:
            return self.collate(self.dataset[index])
        batch = gathered(self.dataset, index) if self.collate is default_collate else None
        return self.collate(examples_at(self.dataset, index)) if batch is None else batch


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and copy of the `dataset`. Elsewhere None.

    >>> get_worker_info() is None
    True
    """
    return _info


class _Verbatim(str):
    """`KeyError` would show the message's `repr`."""

    __repr__ = str.__str__


class Failure:
    """An exception in a worker. Tracebacks cannot be pickled, so it travels as text."""

    def __init__(self, fault: Exception, worker: int) -> None:
        kind = type(fault)
        self.kind = RuntimeError if "<locals>" in kind.__qualname__ else kind
        self.text = f"Caught {kind.__name__} in DataLoader worker process {worker}.\n"
        self.text += f"Original {''.join(traceback.format_exception(fault))}"

    def as_exception(self) -> Exception:
        try:
            # A `StopIteration` would end the epoch in silence.
            return (RuntimeError if self.kind is StopIteration else self.kind)(_Verbatim(self.text))
        except Exception:  # it takes other arguments
            return RuntimeError(self.text)


def _listen(pipe: Connection, tasks: queue.SimpleQueue[Any], is_stopping: threading.Event) -> None:
    """A thread of its own takes the tasks, so that the parent never waits to send while the worker does."""
    parent = os.getppid()
    try:
        while os.getppid() == parent:
            if pipe.poll(_SECONDS_BETWEEN_LOOKS):
                if (task := pipe.recv()) is Signal.STOP:
                    is_stopping.set()
                    return tasks.put(task)
                tasks.put(task)
    except (EOFError, OSError):
        pass
    except Exception:
        traceback.print_exc()
    os._exit(1)  # the main thread may be stuck in the dataset


def serve(pipe: Connection, fetcher: Fetcher, info: WorkerInfo, initialize: Callable[[int], None] | None) -> None:
    """Answer each task with one parcel, in order."""
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent takes Ctrl-C, and ends its workers
    tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, tasks, is_stopping := threading.Event()), daemon=True).start()
    set_num_threads(1)
    random.seed(info.seed)
    np.random.seed(np.random.SeedSequence(info.seed).generate_state(4))
    manual_seed(info.seed)

    failed_start = None
    while (task := tasks.get()) is not Signal.STOP and not is_stopping.is_set():
        try:
            if task is Signal.RESTART:
                if initialize is not None:
                    initialize(info.id)
                initialize = failed_start = None
                fetcher.restart()
                continue
            parcel = Parcel(failed_start or fetcher.fetch(task))
        except Exception as fault:
            if task is Signal.RESTART:
                failed_start = Failure(fault, info.id)
                continue
            parcel = Parcel(Failure(fault, info.id))
        try:
            parcel.send(pipe)
        except OSError:  # the parent has hung up
            return
