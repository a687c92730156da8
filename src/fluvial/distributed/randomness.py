"""The random stream of global tensors.

Ranks may draw different amounts of local numbers, and may have been seeded differently. So each generator has a second
stream for global tensors, which takes rank 0's seed and which all ranks advance together.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from fluvial.core.generator import Generator
from fluvial.core.tensor import Tensor
from fluvial.distributed.collectives import facts_of_all_ranks
from fluvial.distributed.layout import global_meta

# Each with the epoch of its generator in which it was seeded.
_streams: WeakKeyDictionary[Generator, tuple[int, Generator]] = WeakKeyDictionary()


def keys_for(like: Tensor, generator: Generator) -> Callable[[], np.ndarray]:
    """What gives the key of each new draw for a tensor like `like`."""
    return generator._next_key if global_meta(like) is None else functools.partial(_next_global_key, generator)


def _next_global_key(generator: Generator) -> np.ndarray:
    known = _streams.get(generator)
    if known is None or known[0] != generator._epoch:
        seeds = facts_of_all_ranks(np.array(generator.initial_seed(), np.uint64))
        known = _streams[generator] = generator._epoch, Generator().manual_seed(int(seeds[0]))
    return known[1]._next_key()


def bookmark(generator: Generator) -> Callable[[], None]:
    """A function that puts both of the generator's streams back to where they are now."""
    local, known = (generator._seed, generator._draws, generator._epoch), _streams.get(generator)
    global_draws = known[1]._draws if known and known[0] == generator._epoch else 0

    def rewind() -> None:
        generator._seed, generator._draws, generator._epoch = local
        if (now := _streams.get(generator)) and now[0] == generator._epoch:
            now[1]._draws = global_draws

    return rewind
