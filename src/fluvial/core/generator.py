"""The state of the counter-based random generator."""

from __future__ import annotations

import hashlib
import operator
import os
import struct
from dataclasses import dataclass
from typing import Self

import numpy as np

from fluvial.backends.locks import Lock
from fluvial.core.device import CPU, usable
from fluvial.core.device import device as Device
from fluvial.core.host import read, share_array
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes

_PYTORCH_STATE_BYTES = 5056
_KEY, _INT64 = struct.Struct("=QQ"), np.dtype(np.int64)
_locked = Lock()


@dataclass
class GlobalStream:
    """The draws for global tensors. Before the first, the ranks agree on rank 0's `seed` and `first` number."""

    seed: int
    first: int = 0
    draws: int = 0
    is_agreed: bool = False

    @property
    def position(self) -> tuple[int, int]:
        return self.seed, self.first + self.draws

    @_locked
    def next_key(self) -> np.ndarray:
        position = self.position
        self.draws += 1
        return np.frombuffer(_KEY.pack(*position), _INT64)


class Generator:
    """A seed, and a count of the draws made from it.

    An element's random bits are Philox of the seed, the draw's number and the element's position. So they do not
    depend on threads, on fusion, or on how the tensor is spread over ranks.

    >>> Generator().manual_seed(7).initial_seed()
    7
    """

    def __init__(self, device: str | Device = CPU) -> None:
        self.device = usable(device or "cpu")
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        """Start the stream of `seed` from its beginning."""
        if not -(2**63) <= operator.index(seed) < 2**64:
            raise ValueError(f"manual_seed: the seed must fit in 64 bits, but got {seed}.")
        if state.recorder is not None:
            state.recorder.forbid_replay()
        self._seed, self._draws = operator.index(seed) % 2**64, 0
        self._global = GlobalStream(self._seed)
        return self

    def seed(self) -> int:
        """Seed from the operating system's entropy."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed of the current stream."""
        return self._seed

    def get_state(self) -> Tensor:
        """The seed and the count of draws, for local tensors and then for global ones."""
        return share_array(np.array([self._seed, self._draws, *self._global.position], "<u8").view(np.uint8))

    def set_state(self, new_state: Tensor) -> Self:
        """Go on from where `get_state` was called."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: expected a uint8 tensor, as `get_state` gives.")
        if new_state.shape == (_PYTORCH_STATE_BYTES,):  # so that a run saved there can resume, with other numbers
            return self.manual_seed(int.from_bytes(hashlib.sha256(read(new_state).tobytes()).digest()[:8]))
        if new_state.shape not in ((16,), (32,)):  # the shorter has no global draws
            raise RuntimeError(f"set_state: expected 32 bytes, as `get_state` gives, but got {list(new_state.shape)}.")
        (seed, draws, *position), stream = read(new_state).copy().view("<u8").tolist(), self._global
        self.manual_seed(seed)._draws = draws
        if position:  # a rank may restore its own state alone, if no global draw has come between
            self._global = stream if stream.position == tuple(position) else GlobalStream(*position)
        return self

    def __getstate__(self) -> tuple[Device, Tensor]:
        return self.device, self.get_state()

    def __setstate__(self, saved: tuple[Device, Tensor]) -> None:
        Generator.__init__(self, saved[0])
        self.set_state(saved[1])

    @_locked
    def _next_key(self) -> np.ndarray:
        """The seed and the number of a new draw."""
        self._draws = (number := self._draws) + 1
        return np.frombuffer(_KEY.pack(self._seed, number), _INT64)


default_generator = Generator()
default_generator.seed()
