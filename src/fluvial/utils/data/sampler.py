"""The orders in which a loader takes a dataset's examples."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from fluvial.core.namespaces import publish
from fluvial.ir import dtypes
from fluvial.ops import Generator, as_tensor, multinomial, randint, randperm

__all__ = [
    "BatchSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler", "WeightedRandomSampler",
]  # fmt: skip

T = TypeVar("T", covariant=True)


def check_count(owner: object, name: str, value: Any) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{type(owner).__name__}: {name} must be a positive integer, but got {value!r}.")


def _check_flag(owner: object, name: str, value: Any, kind: type[Exception] = ValueError) -> None:
    if not isinstance(value, bool):
        raise kind(f"{type(owner).__name__}: {name} must be True or False, but got {value!r}.")


def shuffled_range(count: int, generator: Generator | None) -> list[int]:
    return randperm(count, generator=generator, device="cpu").tolist()


def in_batches(items: Iterable[Any], size: int, drops_last: bool) -> Iterator[list[Any]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        if len(batch) == size or not drops_last:
            yield batch
        if len(batch) < size:
            return


def batch_count(items: int, size: int, drops_last: bool) -> int:
    return items // size if drops_last else -(-items // size)


class Sampler(Generic[T]):
    """Gives indices. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} is a Sampler, so it must define `__iter__`.")


class SequentialSampler(Sampler[int]):
    """Every index, in order.

    >>> list(SequentialSampler("abc"))
    [0, 1, 2]
    """

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a new random order each time. Without `replacement`, none repeats before all have come.

    >>> sorted(RandomSampler("ab", num_samples=4))
    [0, 0, 1, 1]
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _check_flag(self, "replacement", replacement, TypeError)
        check_count(self, "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """How many indices a pass gives. The default is the length of the dataset."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        count = len(self.data_source)
        check_count(self, "the dataset's length", count)
        # A stream of its own, so that what else is drawn meanwhile, and how far a loader reads ahead, changes nothing.
        generator = Generator().manual_seed(new_seed(self.generator))

        def more(_: int) -> list[int]:
            if self.replacement:
                return randint(count, (1024,), generator=generator, device="cpu").tolist()
            return shuffled_range(count, generator)

        return itertools.islice(itertools.chain.from_iterable(map(more, itertools.count())), self.num_samples)

    def __len__(self) -> int:
        return self.num_samples


def new_seed(generator: Generator | None) -> int:
    return randint(2**62, (), generator=generator, device="cpu").item()


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new random order each time.

    >>> sorted(SubsetRandomSampler([7, 3]))
    [3, 7]
    """

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[place] for place in shuffled_range(len(self), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to their weights.

    >>> list(WeightedRandomSampler([0, 3], 2))
    [1, 1]
    """

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        check_count(self, "num_samples", num_samples)
        _check_flag(self, "replacement", replacement)
        self.weights = as_tensor(weights, dtypes.float64, "cpu")
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: expected a row of weights, but got {list(self.weights.shape)}.")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        return iter(multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists.

    >>> list(BatchSampler(range(3), 2, drop_last=False))
    [[0, 1], [2]]
    """

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        check_count(self, "batch_size", batch_size)
        _check_flag(self, "drop_last", drop_last)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)


publish(globals())
