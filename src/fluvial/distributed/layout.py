"""Layouts: which part of a global tensor each rank holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from fluvial.core.dispatch import refresh
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Piece
from fluvial.core.tensor import Tensor
from fluvial.distributed.placements import Mesh, coordinates
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.sbp import broadcast
from fluvial.distributed.sbp import sbp as Sbp

MeshSbp: TypeAlias = tuple[Sbp, ...]  # one for each axis of the mesh


class Zero(NamedTuple):
    """How ZeRO shares out a parameter's state: by `sbp`, along an `axis` on which the model takes it for broadcast."""

    stage: int
    axis: int
    sbp: Sbp


class Layout(NamedTuple):
    """Split dimensions count from the back here, as in all attributes, so a batch in front changes no layout."""

    placement: Placement
    sbp: MeshSbp
    zero: Zero | None = None

    @staticmethod
    def whole_on(placement: Placement) -> Layout:
        return Layout(placement, (broadcast,) * len(placement._mesh))

    def with_sbp(self, *sbp: Sbp) -> Layout:
        return self if sbp == self.sbp else Layout(self.placement, sbp)

    def along(self, axis: int, sbp: Sbp) -> Layout:
        return self.with_sbp(*self.sbp[:axis], sbp, *self.sbp[axis + 1 :])

    def replacing(self, old: Sbp, new: Sbp) -> Layout:
        return self.with_sbp(*(new if sbp == old else sbp for sbp in self.sbp))

    def axes_of(self, sbp: Sbp) -> tuple[int, ...]:
        return tuple([axis for axis, own in enumerate(self.sbp) if own == sbp])

    def piece(self, shape: Sequence[int], index: int) -> Piece:
        """The part that the placement's rank number `index` holds."""
        return piece_at(self.placement._mesh, self.sbp, shape, index)

    @property
    def is_stored_split(self) -> bool:
        """Whether one of its splits only saves memory, and should not spread to what is computed from it."""
        return self.zero is not None and self.zero.stage == 3

    @property
    def of_gradient(self) -> Layout:
        """For a leaf in this layout, that of its `grad`, and of an optimizer's state for it."""
        return self if self.zero is None or self.is_stored_split else self.along(self.zero.axis, self.zero.sbp)


def piece_at(mesh: Mesh, sbp: MeshSbp, shape: Sequence[int], index: int) -> Piece:
    """Each axis of the mesh splits what the axes before it have left. The first parts may be one longer."""
    start, sizes = [0] * len(shape), list(shape)
    for one, count, at in zip(sbp, mesh, coordinates(mesh, index)):
        if one._dim is not None:
            length, extra = divmod(sizes[one._dim], count)
            start[one._dim] += at * length + min(at, extra)
            sizes[one._dim] = length + (at < extra)
    return Piece(tuple(start), tuple(sizes))


def overlap(a: Piece, b: Piece) -> Piece:
    start = tuple(map(max, a.start, b.start))
    stops = [min(i + m, j + n) for i, m, j, n in zip(*a, *b)]
    return Piece(start, tuple(max(stop - first, 0) for first, stop in zip(start, stops)))


def part_of(piece: Tensor, held: Piece, wanted: Piece) -> Tensor:
    """A view of `piece`, which is the part `held` of a tensor, on the part `wanted`."""
    for dim, (origin, start, length) in enumerate(zip(held.start, *wanted)):
        if length != held.shape[dim]:
            piece = piece.narrow(dim, start - origin, length)
    return piece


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
