"""Gives each rank its share of a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

from fluvial.core.namespaces import publish
from fluvial.distributed import env
from fluvial.ops import Generator
from fluvial.utils.data.sampler import Sampler, batch_count, shuffled_range

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks agree on. Call `set_epoch` to get another order.

    All ranks get equally many: the first indices repeat, or with `drop_last`, the last are left out.

    >>> list(DistributedSampler(range(5), num_replicas=2, rank=1, shuffle=False))
    [1, 3, 0]
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = env.get_world_size() if num_replicas is None else num_replicas
        self.rank = env.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"DistributedSampler: rank {self.rank} is not one of {self.num_replicas} replicas.")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = batch_count(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose that epoch's order. Call it on every rank before each epoch, or the order repeats."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        count, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = shuffled_range(count, generator) if self.shuffle else range(count)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples


publish(globals())
