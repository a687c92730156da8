"""Checks that the ranks' local tensors are the pieces of one global tensor, and finds its shape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fluvial.core.errors import error
from fluvial.core.meta import MAX_DIMS
from fluvial.core.state import forbid_replay, state
from fluvial.core.tensor import Tensor
from fluvial.distributed.collectives import Shape, facts_of_all_ranks, zeros
from fluvial.distributed.env import get_world_size
from fluvial.distributed.layout import Layout, MeshSbp, shifted
from fluvial.distributed.placements import coordinates
from fluvial.distributed.placements import placement as Placement
from fluvial.ir import dtypes
from fluvial.ir.naming import checksum

_DTYPES = list(dtypes.BY_NAME.values())


def compared_pieces(piece: Tensor, placement: Placement, sbp: MeshSbp) -> tuple[Tensor, list[Shape]]:
    """This rank's piece, and the shapes of all in the order of the placement. Raises on every rank unless they agree.

    A rank outside the placement may have passed anything. It gets a stand-in, so that its tape stays in step.
    """
    if get_world_size() > 1:
        forbid_replay()  # no rank can tell alone whether another's shape has changed
    meta, facts = piece._meta, np.zeros(4 + MAX_DIMS, np.int64)
    kind = _DTYPES.index(meta.dtype), int(state.grad_enabled and piece.requires_grad)
    facts[: 4 + meta.ndim] = checksum(repr((placement, sbp))), *kind, meta.ndim, *meta.shape
    every = facts_of_all_ranks(facts).tolist()
    if len({row[0] for row in every}) > 1:
        raise error(RuntimeError, "the ranks passed different values for `placement` or `sbp`. Pass the same on all.")
    rows = [every[rank] for rank in placement._ranks]
    if len(found := {_DTYPES[row[1]] for row in rows}) > 1:
        raise error(RuntimeError, f"the ranks' tensors have different dtypes: {sorted(map(str, found))}. Use `to`.")
    if len({row[2] for row in rows}) > 1:
        raise error(RuntimeError, "only some of the ranks' tensors require grad. Make all of them do so, or none.")
    if kind != tuple(rows[0][1:3]):
        piece = zeros((0,), found.pop(), piece.device).requires_grad_(bool(rows[0][2]))
    return piece, [tuple(row[4 : 4 + row[3]]) for row in rows]


def whole_shape(shapes: Sequence[Shape], layout: Layout) -> Shape:
    whole, mesh = list(shapes[0]), layout.placement._mesh
    if all(len(shape) == len(whole) for shape in shapes):
        for dim in {sbp._dim for sbp in layout.sbp if sbp._dim is not None}:
            across = [axis for axis, sbp in enumerate(layout.sbp) if sbp._dim != dim]
            in_line = [not any(coordinates(mesh, index)[axis] for axis in across) for index in range(len(shapes))]
            whole[dim] = sum(shape[dim] for shape, counts in zip(shapes, in_line) if counts)
    if list(shapes) != [layout.piece(whole, index).shape for index in range(len(shapes))]:
        sbp = ", ".join(map(str, shifted(layout.sbp, len(whole))))
        raise error(
            RuntimeError,
            f"tensors of shapes {list(map(list, shapes))} are not the pieces of a {sbp} tensor. They must be equal,"
            " except that along a split the first ranks may have one more than the rest.",
        )
    return tuple(whole)
