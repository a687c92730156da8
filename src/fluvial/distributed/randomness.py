"""The random stream of global tensors.

Ranks may draw different amounts of local numbers, and may have been seeded differently. So each generator has a second
stream for global tensors, which starts from rank 0's state and which all ranks advance together.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fluvial.core.generator import Generator
from fluvial.core.tensor import Tensor
from fluvial.distributed.collectives import facts_of_all_ranks
from fluvial.distributed.layout import global_meta


def keys_for(like: Tensor, generator: Generator) -> Callable[[], np.ndarray]:
    """What gives the key of each new draw for a tensor like `like`."""
    return generator._next_key if global_meta(like) is None else functools.partial(_next_global_key, generator)


def _next_global_key(generator: Generator) -> np.ndarray:
    stream = generator._global
    if not stream.is_agreed:
        stream.seed, stream.first = facts_of_all_ranks(np.array([stream.seed, stream.first], np.uint64))[0].tolist()
        stream.is_agreed = True
    return stream.next_key()


def bookmark(generator: Generator) -> Callable[[], None]:
    """A function that puts both of the generator's streams back to where they are now."""
    local, stream, draws = (generator._seed, generator._draws), generator._global, generator._global.draws

    def rewind() -> None:
        (generator._seed, generator._draws), generator._global, stream.draws = local, stream, draws

    return rewind
