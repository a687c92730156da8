"""Conversions between local and global tensors, and between layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core.device import META
from fluvial.core.errors import error
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, blank, method, tensor_argument, wrapper
from fluvial.distributed.collectives import nothing
from fluvial.distributed.crossing import assemble, take_piece
from fluvial.distributed.layout import Layout, MeshSbp, global_meta, layout_of, shifted
from fluvial.distributed.pieces import compared_pieces, whole_shape
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.relayout import in_layout
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.sbp import sbp as Sbp
from fluvial.distributed.sharding import replicated, sharding


def _listed_sbp(given: Sbp | Sequence[Sbp], placement: Placement, role: str = "sbp") -> MeshSbp:
    entries = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(entry, Sbp) for entry in entries):
        raise error(TypeError, f"`{role}` must be split(dim), broadcast or partial_sum of fluvial.sbp, not {given!r}.")
    if len(entries) != len(placement._mesh):
        raise error(
            RuntimeError,
            f"`{role}` needs one entry for each axis of the {len(placement._mesh)}-D placement, but got {given!r}.",
        )
    return entries


def _checked_sbp(given: Sbp | Sequence[Sbp], placement: Placement, ndim: int, role: str = "sbp") -> MeshSbp:
    entries = _listed_sbp(given, placement, role)
    for entry in entries:
        if entry._dim is not None and entry._dim >= ndim:
            raise error(RuntimeError, f"`{role}` is {entry}, but the tensor has {ndim} dimensions.")
    return shifted(entries, -ndim)


def _checked_placement(given: Any) -> Placement:
    if not isinstance(given, Placement):
        raise error(TypeError, f"`placement` must be a fluvial.placement, but got {given!r}.")
    return given


def _check_both_given(placement: Any, sbp: Any) -> None:
    if placement is None or sbp is None:
        raise error(ValueError, f"a new global tensor needs both `placement` and `sbp`, but got {placement}, {sbp}.")
    _checked_placement(placement)


def _checked_layout(placement: Any, sbp: Any, ndim: int) -> Layout:
    _check_both_given(placement, sbp)
    return Layout(placement, _checked_sbp(sbp, placement, ndim))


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
        if meta.device is META:
            raise error(RuntimeError, f"a tensor on the {meta.device} device has no data for a global tensor.")
        return _assembled(input, placement, sbp, compare=check_meta is not False)
    current = layout_of(input)
    placement = current.placement if placement is None else _checked_placement(placement)
    fits_mesh = len(placement._mesh) == len(current.sbp)
    if sbp is None and not fits_mesh:
        raise error(RuntimeError, f"{placement} has other axes than {current.placement}, so pass an `sbp` for it.")
    wanted = None if sbp is None else _checked_sbp(sbp, placement, meta.ndim)
    backward = None if grad_sbp is None else _checked_sbp(grad_sbp, current.placement, meta.ndim, "grad_sbp")
    if fits_mesh and state.advisor is not None and state.advisor.overrides_pins:
        wanted = backward = None
    layout = current._replace(placement=placement).with_sbp(*wanted or current.sbp)
    if check_meta:
        compared_pieces(input, placement, layout.sbp)
    return in_layout(input, layout, backward, copy, is_pinned=wanted is not None)


@method
def local_to_global(
    input: Tensor, placement: Placement, sbp: Sbp | Sequence[Sbp], *, check_meta: bool = True, copy: bool = False
) -> Tensor:
    """`to_global`, for a local tensor only.

    >>> flow.ones(2).local_to_global(flow.placement.all("cpu"), flow.sbp.broadcast).is_global
    True
    """
    if global_meta(input) is not None:
        raise error(RuntimeError, "the tensor is global already. Use `global_to_global` or `to_global`.")
    return to_global(input, placement, sbp, check_meta=check_meta, copy=copy)


@method
def global_to_global(
    input: Tensor,
    placement: Placement | None = None,
    sbp: Sbp | Sequence[Sbp] | None = None,
    *,
    grad_sbp: Sbp | Sequence[Sbp] | None = None,
    check_meta: bool = False,
    copy: bool = False,
) -> Tensor:
    """`to_global`, for a global tensor only.

    >>> x = flow.ones(2, placement=flow.placement.all("cpu"), sbp=flow.sbp.broadcast)
    >>> x.global_to_global(sbp=flow.sbp.split(0)).sbp
    (fluvial.sbp.split(dim=0),)
    """
    layout_of(input)
    return to_global(input, placement, sbp, grad_sbp=grad_sbp, check_meta=check_meta, copy=copy)


def _assembled(piece: Tensor, placement: Any, sbp: Any, compare: bool) -> Tensor:
    _check_both_given(placement, sbp)
    piece = piece.to(placement._device)
    shapes = [piece._meta.shape] * len(placement._ranks)
    if compare:
        piece, shapes = compared_pieces(piece, placement, _listed_sbp(sbp, placement))
    layout = _checked_layout(placement, sbp, len(shapes[0]))
    return assemble(piece, attributes=(layout, whole_shape(shapes, layout), piece._meta.shape))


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
    layout = _checked_layout(placement, sbp, meta.ndim).replacing(partial_sum, broadcast)
    index = layout.placement._index
    piece = nothing() if index is None else blank(layout.piece(shape, index).shape, placement._device)
    return wrapper(sharding, meta.with_layout(layout), piece)


def laid_out(tensor: Tensor, placement: Any, sbp: Any) -> Tensor:
    """A factory's global result, in the layout that was asked for."""
    return in_layout(tensor, _checked_layout(placement, sbp, tensor._meta.ndim))


def from_whole(whole: Tensor, placement: Any, sbp: Any) -> Tensor:
    """A global tensor from the whole value, of which every rank has a copy to give away."""
    layout = _checked_layout(placement, sbp, whole._meta.ndim)
    if global_meta(whole) is None:
        if whole._level is not None or whole.is_meta:
            raise error(RuntimeError, "`placement` needs plain data. Use `to_global` inside a transform.")
        whole = replicated(whole, layout.placement)
    return in_layout(whole, layout)
