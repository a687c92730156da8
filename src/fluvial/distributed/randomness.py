"""The random stream of global tensors."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fluvial.core.generator import Generator
from fluvial.core.tensor import Tensor


def keys_for(like: Tensor, generator: Generator) -> Callable[[], np.ndarray]:
    """What gives the key of each new draw for a tensor like `like`."""
    return generator._next_key
