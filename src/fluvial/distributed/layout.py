"""Layouts: which part of a global tensor each rank holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from fluvial.core.dispatch import refresh
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Piece
from fluvial.core.tensor import Tensor
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.sbp import sbp as Sbp

MeshSbp: TypeAlias = tuple[Sbp, ...]  # one for each axis of the mesh


class Layout(NamedTuple):
    """Split dimensions count from the back here, as in all attributes, so a batch in front changes no layout."""

    placement: Placement
    sbp: MeshSbp

    def with_sbp(self, *sbp: Sbp) -> Layout:
        return Layout(self.placement, sbp)

    def piece(self, shape: Sequence[int], index: int) -> Piece:
        """The part that the placement's rank number `index` holds."""
        (sbp,) = self.sbp
        start, sizes = [0] * len(shape), list(shape)
        if sbp._dim is not None:
            start[sbp._dim], sizes[sbp._dim] = shares(shape[sbp._dim], len(self.placement._ranks))[index]
        return Piece(tuple(start), tuple(sizes))


def shares(size: int, count: int) -> list[tuple[int, int]]:
    """The start and length of each of `count` parts, of which the first ones may be one longer."""
    length, extra = divmod(size, count)
    return [(index * length + min(index, extra), length + (index < extra)) for index in range(count)]


def split_from_back(dim: int) -> Sbp:
    return Sbp("split", dim)


def shifted(sbp: MeshSbp, by: int) -> MeshSbp:
    """Changes between counting from the front and from the back."""
    return tuple([one if one._dim is None else Sbp("split", one._dim + by) for one in sbp])


def global_meta(tensor: Tensor) -> Meta | None:
    """The meta of the global tensor that `tensor` is, or that its transforms wrap. None for a local tensor."""
    while tensor._meta.layout is None:
        if refresh(tensor)._level is None:
            return None
        tensor = tensor._inner
    return tensor._meta


def layout_of(tensor: Tensor) -> Layout:
    meta = global_meta(tensor)
    if meta is None or meta.layout is None:
        raise error(
            RuntimeError,
            f"expected a global tensor, but got a local one, {tensor._meta}. Use `to_global(placement, sbp)` first.",
        )
    return meta.layout
