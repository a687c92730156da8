"""Random choices, one for each sample."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.extras.data.readers import Reader, Share
from fluvial.extras.data.seeds import random_at


class _Tosses(NamedTuple):
    share: Share
    probability: float

    def read(self, seed: int, number: int, bookmark: None) -> tuple[np.ndarray, None]:
        shard, shards, size = self.share
        draws = random_at(seed, number).random_sample((shards, size))[shard]  # the same batch under any layout
        return (draws < self.probability).astype(np.int8), None


class CoinFlip(Reader):
    """Each call gives `batch_size` numbers of type int8, each 1 with that probability, and otherwise 0.

    >>> CoinFlip(3, probability=1.0)().tolist()
    [1, 1, 1]
    """

    def __init__(
        self,
        batch_size: int = 1,
        random_seed: int | None = None,
        probability: float = 0.5,
        device: Any = None,
        placement: Any = None,
        sbp: Any = None,
    ) -> None:
        super().__init__(batch_size, device, placement, sbp)
        if not 0 <= probability <= 1:
            raise ValueError(f"CoinFlip: probability must be from 0 to 1, but got {probability}.")
        self._choose_seed(random_seed, is_random=True)
        if self._spread.shard is not None:
            self._source = _Tosses(self._share, float(probability))

    def forward(self) -> Tensor:
        tosses = self._next()
        return self._spread.tensor(np.empty(0, np.int8) if tosses is None else tosses)
