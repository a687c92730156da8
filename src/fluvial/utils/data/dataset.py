"""Collections of examples."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor
from fluvial.ops import Generator, randperm, tensor

__all__ = [
    "ChainDataset", "ConcatDataset", "Dataset", "IterableDataset", "StackDataset", "Subset", "TensorDataset",
    "random_split",
]  # fmt: skip

T = TypeVar("T", covariant=True)


class Dataset(Generic[T]):
    """Examples by index. A subclass defines `__getitem__`, and usually `__len__`.

    It may add `__getitems__`, which takes the indices of a whole batch and gives a list.
    """

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} is a Dataset, so it must define `__getitem__`.")

    def __add__(self, other: Any) -> Dataset[T]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T], Iterable[T]):
    """A stream of examples. Each worker iterates over a copy, and `get_worker_info` tells it which share to give."""

    def __add__(self, other: Any) -> Dataset[T]:
        return ChainDataset([self, other])


def examples_at(dataset: Any, indices: Iterable[Any]) -> Any:
    batched = getattr(dataset, "__getitems__", None)
    return [dataset[index] for index in indices] if batched is None else batched(indices)


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """The rows of some tensors, side by side.

    >>> TensorDataset(flow.arange(3), flow.ones(3))[2]
    (tensor(2), tensor(1.))
    """

    def __init__(self, *tensors: Tensor) -> None:
        if len({table.size(0) for table in tensors}) > 1:
            raise AssertionError(f"TensorDataset: the tensors differ in length: {[len(x) for x in tensors]}.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([table[index] for table in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Equally long datasets side by side: as tuples, or if they are given by keyword, as dicts.

    >>> StackDataset(text="ab", label=[0, 1])[1]
    {'text': 'b', 'label': 1}
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        lengths = [len(dataset) for dataset in (*args, *kwargs.values())]
        if bool(args) == bool(kwargs) or len(set(lengths)) > 1:
            raise ValueError(f"StackDataset: expected equal lengths, all by position or all by keyword: {lengths}.")
        self.datasets, self._length = args or kwargs, lengths[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[T]):
    """Datasets, one after another.

    >>> ConcatDataset(["ab", "cd"])[2]
    'c'
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise AssertionError("ConcatDataset: expected one indexed dataset or more. For streams, use ChainDataset.")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> T:
        if not -len(self) <= idx < len(self):
            raise (ValueError if idx < 0 else IndexError)(f"ConcatDataset: index {idx} is beyond {len(self)} examples.")
        idx = operator.index(idx) % len(self)
        number = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[number][idx - (self.cumulative_sizes[number - 1] if number else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T]):
    """Streams, one after another.

    >>> list(ChainDataset([ChainDataset([]), ChainDataset([])]))
    []
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[T]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise AssertionError(f"ChainDataset: {type(dataset).__name__} is not a stream. Use ConcatDataset.")
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[T]):
    """The examples at `indices`.

    >>> Subset("abc", [2, 0])[0]
    'c'
    """

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> T:
        return self.dataset[[self.indices[each] for each in idx] if isinstance(idx, list) else self.indices[idx]]

    def __getitems__(self, indices: Iterable[int]) -> list[T]:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass may change each example
            return [self[index] for index in indices]
        return examples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def _is_read_as(dataset: Any, kind: type) -> bool:
    """Whether it is a `kind`, and no subclass changes its examples."""
    methods = "__getitem__", "__getitems__"
    return isinstance(dataset, kind) and all(getattr(type(dataset), x, None) is getattr(kind, x, None) for x in methods)


def gathered(dataset: Any, indices: Any) -> list[Tensor] | None:
    """What `default_collate` would make of those rows of a `TensorDataset`, in one op each. None for other datasets."""
    if _is_read_as(dataset, Subset) and isinstance(dataset.indices, list | range):
        return gathered(dataset.dataset, [dataset.indices[index] for index in indices])
    if not _is_read_as(dataset, TensorDataset) or type(indices) is not list or set(map(type, indices)) != {int}:
        return None
    if not all(isinstance(table, Tensor) and table.is_contiguous() for table in dataset.tensors):
        return None
    rows = tensor(indices, device="cpu")
    return [table[rows] for table in dataset.tensors]


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Shuffle the examples into subsets of the given lengths, or fractions that add up to 1.

    >>> [len(part) for part in random_split(range(10), [0.75, 0.25])]
    [8, 2]
    """
    total, counts = len(dataset), list(lengths)
    if math.isclose(sum(counts), 1) and all(0 <= share <= 1 for share in counts):
        counts = [math.floor(total * share) for share in counts]
        for extra in range(total - int(sum(counts))):
            counts[extra % len(counts)] += 1
        if not all(counts):
            warnings.warn(f"random_split: of {total} examples, {list(lengths)} leaves a part empty.", stacklevel=2)
    if sum(counts) != total or any(count < 0 or count % 1 for count in counts):
        raise ValueError(f"random_split: {list(lengths)} must be counts that add up to {total}, or fractions of 1.")
    order = iter(randperm(total, generator=generator, device="cpu").tolist())
    return [Subset(dataset, list(itertools.islice(order, int(count)))) for count in counts]


publish(globals())
