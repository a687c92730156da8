"""Conversions between local and global tensors, and between layouts."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.device import CPU
from fluvial.core.errors import error
from fluvial.core.meta import MAX_DIMS, Meta
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, blank, method, tensor_argument, wrapper
from fluvial.distributed.collectives import Shape, facts_of_all_ranks, nothing
from fluvial.distributed.crossing import assemble, take_piece
from fluvial.distributed.env import get_world_size
from fluvial.distributed.layout import Layout, MeshSbp, global_meta, layout_of, shifted
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.relayout import in_layout
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.sbp import sbp as Sbp
from fluvial.distributed.sharding import replicated, sharding
from fluvial.ir import dtypes

_DTYPES = list(dtypes.BY_NAME.values())


def _checked_sbp(given: Sbp | Sequence[Sbp], ndim: int, role: str = "sbp") -> MeshSbp:
    entries = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(entry, Sbp) for entry in entries):
        raise error(TypeError, f"`{role}` must be split(dim), broadcast or partial_sum of fluvial.sbp, not {given!r}.")
    if len(entries) != 1:
        raise error(RuntimeError, f"`{role}` needs one entry for each axis of the 1-D placement, but got {given!r}.")
    if entries[0]._dim is not None and entries[0]._dim >= ndim:
        raise error(RuntimeError, f"`{role}` is {entries[0]}, but the tensor has {ndim} dimensions.")
    return shifted(entries, -ndim)


def _checked_placement(given: Any) -> Placement:
    if not isinstance(given, Placement):
        raise error(TypeError, f"`placement` must be a fluvial.placement, but got {given!r}.")
    return given


def _checked_layout(placement: Any, sbp: Any, ndim: int) -> Layout:
    if placement is None or sbp is None:
        raise error(ValueError, f"a new global tensor needs both `placement` and `sbp`, but got {placement}, {sbp}.")
    return Layout(_checked_placement(placement), _checked_sbp(sbp, ndim))


@method
def to_global(
    input: Tensor,
    placement: Placement | None = None,
    sbp: Sbp | Sequence[Sbp] | None = None,
    *,
    grad_sbp: Sbp | Sequence[Sbp] | None = None,
    check_meta: bool | None = None,
    copy: bool = False,
) -> Tensor:
    """Make a global tensor from each rank's local piece of it, or change the layout of a global one.

    Local pieces are copied; for `broadcast` the first rank's wins. The ranks compare their shapes first, unless
    `check_meta=False` promises that all are equal. For a global tensor, what is left out stays as it is, and
    `grad_sbp` is the sbp in which its gradient flows back.

    >>> x = to_global(flow.ones(4), flow.placement.all("cpu"), flow.sbp.split(0))
    >>> x.to_global(sbp=flow.sbp.broadcast).sbp
    (fluvial.sbp.broadcast,)
    """
    meta = tensor_argument(input)
    if global_meta(input) is None:
        if grad_sbp is not None:
            raise error(ValueError, "`grad_sbp` is for global tensors. The gradient of a local one is local.")
        if meta.device is not CPU:
            raise error(RuntimeError, f"a tensor on the {meta.device} device has no data for a global tensor.")
        layout = _checked_layout(placement, sbp, meta.ndim)
        whole = _whole_shape(meta, layout, compare=check_meta is not False)
        return assemble(input, attributes=(layout, whole, meta.shape))
    current = layout_of(input)
    layout = Layout(
        current.placement if placement is None else _checked_placement(placement),
        current.sbp if sbp is None else _checked_sbp(sbp, meta.ndim),
    )
    if check_meta:
        _shapes_of_all_ranks(meta, layout)
    return in_layout(input, layout, None if grad_sbp is None else _checked_sbp(grad_sbp, meta.ndim, "grad_sbp"), copy)


def _shapes_of_all_ranks(meta: Meta, layout: Layout) -> list[Shape]:
    """In the order of the placement. Raises on every rank unless they agree on the layout and the dtype."""
    if state.recorder is not None and get_world_size() > 1:
        state.recorder.forbid_replay()  # no rank can tell alone whether another's shape has changed
    facts = np.zeros(3 + MAX_DIMS, np.int64)
    facts[: 3 + meta.ndim] = zlib.crc32(repr(layout).encode()), _DTYPES.index(meta.dtype), meta.ndim, *meta.shape
    every = facts_of_all_ranks(facts).tolist()
    if len({row[0] for row in every}) > 1:
        raise error(RuntimeError, "the ranks passed different values for `placement` or `sbp`. Pass the same on all.")
    if len(found := {_DTYPES[row[1]] for row in every}) > 1:
        raise error(RuntimeError, f"the ranks' tensors have different dtypes: {sorted(map(str, found))}. Use `to`.")
    return [tuple(every[rank][3 : 3 + every[rank][2]]) for rank in layout.placement._ranks]


def _whole_shape(local: Meta, layout: Layout, compare: bool) -> Shape:
    shapes = _shapes_of_all_ranks(local, layout) if compare else [local.shape] * len(layout.placement._ranks)
    whole, dim = list(shapes[0]), layout.sbp[0]._dim
    if dim is not None and all(len(shape) == len(whole) for shape in shapes):
        whole[dim] = sum(shape[dim] for shape in shapes)
    if shapes != [layout.piece(whole, index).shape for index in range(len(shapes))]:
        raise error(
            RuntimeError,
            f"tensors of shapes {list(map(list, shapes))} are not the pieces of a {shifted(layout.sbp, len(whole))[0]}"
            " tensor. They must be equal, except that along a split the first ranks may have one more than the rest.",
        )
    return tuple(whole)


@method
def to_local(input: Tensor, *, copy: bool = False) -> Tensor:
    """This rank's piece, on the same memory and without communication. It is empty outside the placement.

    While the tape records, the piece of a tensor with a `grad_fn` is a copy.

    >>> flow.ones(2, placement=flow.placement.all("cpu"), sbp=flow.sbp.broadcast).to_local()
    tensor([1., 1.])
    """
    layout, whole = _visible_layout(input), input._meta.shape
    index = layout.placement._index
    local = (0,) * max(len(whole), 1) if index is None else layout.piece(whole, index).shape
    piece = take_piece(in_layout(input, layout), attributes=(layout, whole, local))
    if piece._node is not None and not copy:  # the tape could not follow a write from one tensor to the other
        copy, piece._is_piece_of_leaf = not input.is_leaf, True
    return piece.clone() if copy else piece


def _visible_layout(tensor: Tensor) -> Layout:
    """Inside `vmap`, a split of the batch leaves each member whole."""
    layout = layout_of(tensor)
    return layout.with_sbp(*(broadcast if -(sbp._dim or 0) > tensor._meta.ndim else sbp for sbp in layout.sbp))


def is_global(tensor: Tensor) -> bool:
    """Whether this is one logical tensor, spread over the ranks of its placement."""
    return global_meta(tensor) is not None


def is_local(tensor: Tensor) -> bool:
    """Whether this tensor is this process's own."""
    return global_meta(tensor) is None


def placement(tensor: Tensor) -> Placement:
    """The ranks that hold this global tensor."""
    return layout_of(tensor).placement


def sbp(tensor: Tensor) -> MeshSbp:
    """How this global tensor lies along each axis of its placement."""
    return shifted(_visible_layout(tensor).sbp, tensor._meta.ndim)


for _attribute in is_global, is_local, placement, sbp:
    method(property(_attribute), _attribute.__name__)


def global_blank(shape: Sequence[int], placement: Any, sbp: Any) -> Tensor:
    """`blank`, as a global tensor. A partial sum starts out broadcast."""
    meta = blank(tuple(shape))._meta
    layout = _checked_layout(placement, sbp, meta.ndim)
    layout = layout.with_sbp(*(broadcast if one == partial_sum else one for one in layout.sbp))
    index = layout.placement._index
    piece = nothing() if index is None else blank(layout.piece(shape, index).shape)
    return wrapper(sharding, meta.with_layout(layout), piece)


def laid_out(tensor: Tensor, placement: Any, sbp: Any) -> Tensor:
    """A factory's global result, in the layout that was asked for."""
    return in_layout(tensor, _checked_layout(placement, sbp, tensor._meta.ndim))


def from_whole(whole: Tensor, placement: Any, sbp: Any) -> Tensor:
    """A global tensor from the whole value, of which every rank has a copy to give away."""
    layout = _checked_layout(placement, sbp, whole._meta.ndim)
    if global_meta(whole) is None:
        if whole._level is not None or whole._meta.device is not CPU:
            raise error(RuntimeError, "`placement` needs plain data. Use `to_global` inside a transform.")
        whole = replicated(whole, layout.placement)
    return in_layout(whole, layout)
