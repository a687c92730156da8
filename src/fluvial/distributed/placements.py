"""Placements: the ranks that hold a global tensor."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from fluvial.core.device import usable
from fluvial.distributed.env import get_rank, get_world_size
from fluvial.distributed.job import Ranks, job

Mesh: TypeAlias = tuple[int, ...]  # how many ranks lie along each axis

_imagined_sizes: list[int] = []


class placement:
    """A type of device, and the ranks that hold a tensor's pieces, in the order of the pieces.

    Nested lists make a mesh. A tensor then has one sbp for each of its axes. On "cuda", each rank uses its own GPU.

    >>> placement("cpu", ranks=[0]), placement("cpu", ranks=[[0]]).ranks.shape
    (fluvial.placement(type="cpu", ranks=[0]), (1, 1))
    """

    __slots__ = ("_device", "_hash", "_index", "_mesh", "_ranks")
    __module__ = "fluvial"

    def __init__(self, type: str, ranks: Any) -> None:
        if type not in ("cpu", "cuda"):
            raise RuntimeError(f"placement: expected the type 'cpu' or 'cuda', but got {type!r}.")
        self._device = usable(type)
        mesh, world = _as_mesh(ranks), _imagined_sizes[-1] if _imagined_sizes else get_world_size()
        self._ranks: Ranks = tuple(mesh.ravel().tolist())
        self._mesh: Mesh = mesh.shape
        self._hash = hash((self._ranks, self._mesh))
        if len(set(self._ranks) & set(range(world))) < mesh.size:
            raise RuntimeError(
                f"placement: expected distinct ranks of this job, which has {world}, but got {mesh.tolist()}."
                " To start N ranks, use `python -m fluvial.distributed.launch --nproc_per_node N`."
            )
        is_member = get_rank() in self._ranks and not _imagined_sizes
        self._index = self._ranks.index(get_rank()) if is_member else None  # of this rank's piece
        if get_world_size() > 1:
            job()  # MPI starts on all ranks together, even if only some of them go on to communicate

    @classmethod
    def all(cls, type: str) -> placement:
        """All the ranks of the job.

        >>> placement.all("cpu").ranks
        array([0])
        """
        return cls(type, range(get_world_size()))

    @property
    def type(self) -> str:
        """The type of device: "cpu" or "cuda"."""
        return self._device.type

    @property
    def ranks(self) -> np.ndarray:
        """The ranks, in the shape of the mesh."""
        return np.array(self._ranks).reshape(self._mesh)

    def _on(self, type: str) -> placement:
        """The same ranks, with another type of device."""
        return self if type == self.type else placement(type, self.ranks)

    def _group(self, axes: tuple[int, ...]) -> Ranks:
        """This rank, and those that differ from it only along `axes`."""
        return _group(self, self._index, axes)

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, placement) and (self._ranks, self._mesh) == (other._ranks, other._mesh)
        return is_alike and self._device is other._device  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return placement, (self.type, self.ranks.tolist())

    def __repr__(self) -> str:
        return f'fluvial.placement(type="{self.type}", ranks={self.ranks.tolist()})'


def _as_mesh(ranks: Any) -> np.ndarray:
    with contextlib.suppress(ValueError):  # ragged
        mesh = np.asarray(ranks)
        if mesh.dtype.kind in "iu" and mesh.ndim and mesh.size:
            return mesh
    raise RuntimeError(f"placement: `ranks` must be a list of integers, or lists of equal lengths, but got {ranks!r}.")


@functools.lru_cache(maxsize=4096)
def coordinates(mesh: Mesh, index: int) -> tuple[int, ...]:
    """Where rank number `index` of a mesh lies along each axis."""
    return tuple(map(int, np.unravel_index(index, mesh)))


@functools.lru_cache(maxsize=256)
def _group(where: placement, index: int, axes: tuple[int, ...]) -> Ranks:
    line = tuple(slice(None) if axis in axes else at for axis, at in enumerate(coordinates(where._mesh, index)))
    return tuple(np.ravel(where.ranks[line]).tolist())


@contextlib.contextmanager
def imagining(world_size: int) -> Iterator[None]:
    """Allow placements of a larger job, of which this process is no part. Their tensors have layouts but no values.

    They equal the real ones, so use this in a process of its own.
    """
    _imagined_sizes.append(world_size)
    try:
        yield
    finally:
        _imagined_sizes.pop()
