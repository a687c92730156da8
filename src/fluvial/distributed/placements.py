"""Placements: the ranks that hold a global tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluvial.distributed import transport
from fluvial.distributed.env import get_rank, get_world_size


class placement:
    """A type of device, and the ranks that hold a tensor's pieces, in the order of the pieces.

    >>> placement("cpu", ranks=[0])
    fluvial.placement(type="cpu", ranks=[0])
    """

    __slots__ = ("_index", "_ranks")
    __module__ = "fluvial"

    def __init__(self, type: str, ranks: Any) -> None:
        if type != "cpu":
            raise RuntimeError(f"placement: this version of fluvial places tensors on 'cpu' only, but got {type!r}.")
        mesh, world = np.asarray(ranks), get_world_size()
        if mesh.dtype.kind not in "iu" or not mesh.ndim or not mesh.size:
            raise RuntimeError(f"placement: `ranks` must be a list of at least one integer, but got {ranks!r}.")
        if mesh.ndim > 1:
            raise NotImplementedError(
                f"placement: only 1-D meshes are supported, but `ranks` has shape {list(mesh.shape)}. Pass a flat list."
            )
        self._ranks: tuple[int, ...] = tuple(mesh.tolist())
        if len(set(self._ranks) & set(range(world))) < mesh.size:
            raise RuntimeError(
                f"placement: expected distinct ranks of this job, which has {world}, but got {mesh.tolist()}."
                " To start N ranks, use `python -m fluvial.distributed.launch --nproc_per_node N`."
            )
        self._index = self._ranks.index(get_rank()) if get_rank() in self._ranks else None  # of this rank's piece
        if world > 1:
            transport.job()  # MPI starts on all ranks together, even if only some of them go on to communicate

    @classmethod
    def all(cls, type: str) -> placement:
        """All the ranks of the job.

        >>> placement.all("cpu").ranks
        array([0])
        """
        return cls(type, range(get_world_size()))

    @property
    def type(self) -> str:
        return "cpu"

    @property
    def ranks(self) -> np.ndarray:
        return np.array(self._ranks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, placement) and self._ranks == other._ranks

    def __hash__(self) -> int:
        return hash(self._ranks)

    def __reduce__(self) -> tuple[Any, ...]:
        return placement, (self.type, self._ranks)

    def __repr__(self) -> str:
        return f'fluvial.placement(type="{self.type}", ranks={list(self._ranks)})'
