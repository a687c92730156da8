"""The level of global tensors. It turns a primitive on them into conversions, and a primitive on this rank's pieces.

A global tensor's meta has the logical shape and strides, and the layout. It wraps its piece, a plain local tensor that
the tape never follows. Every choice here depends on metas alone, so that all ranks make the same one.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from fluvial.compiler.graph import read_operands
from fluvial.core.dispatch import ViewStep, replay
from fluvial.core.errors import error
from fluvial.core.level import Level
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, blank, wrapper
from fluvial.distributed.boxing import boxed, cost
from fluvial.distributed.collectives import nothing
from fluvial.distributed.layout import Layout, layout_of, shifted
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.relayout import Conversion, in_layout
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.signatures import choose_signature
from fluvial.primitives.creation import copy_of, key_like, order_of, uniform
from fluvial.primitives.mutation import copy, write

_LOGS_BOXING = os.environ.get("FLUVIAL_LOG_BOXING", "0") not in ("", "0")


class Plan:
    """How one call runs on this rank."""

    def __init__(self, call: Call) -> None:
        given = _operand_layouts(call)
        placement = given[0].placement
        signature = choose_signature(call, [layout.sbp[0] for layout in given], len(placement._ranks))
        wanted = [Layout(placement, (sbp,)) for sbp in signature.operands]
        made = [Layout(placement, (sbp,)) for sbp in signature.results]
        self.index = placement._index
        self.conversions = [(number, *pair) for number, pair in enumerate(zip(given, wanted)) if pair[0] != pair[1]]
        self.results = [meta.with_layout(layout) for meta, layout in zip(call.results, made)]
        self.pieces = [layout.piece(meta.shape, self.index or 0) for meta, layout in zip(call.results, made)]


def _plan_for(call: Call) -> Plan:
    return call.memo.get(Plan) or call.memo.setdefault(Plan, Plan(call))


def _operand_layouts(call: Call) -> list[Layout]:
    """A local 0-d operand counts as broadcast. So do the keys of a random op, which `vmap` may give a dimension."""
    placements = list(dict.fromkeys(meta.layout.placement for meta in call.operands if meta.layout))
    if len(placements) > 1:
        raise error(
            RuntimeError,
            f"expected all tensors to be on the same placement, but found {placements[0]} and {placements[1]}.\n"
            "An op changes its operands' sbp when it needs to, but never their placement. Move one first:\n"
            "    a = a.to_global(placement=b.placement)",
        )
    for meta in call.operands:
        if meta.layout is None and meta.ndim and call.primitive not in (uniform, key_like):
            raise error(
                RuntimeError,
                f"a local tensor, {meta}, cannot be mixed with global ones on {placements[0]}. Make it global first:\n"
                "    a = a.to_global(placement=b.placement, sbp=flow.sbp.broadcast)",
            )
    return [meta.layout or Layout(placements[0], (broadcast,)) for meta in call.operands]


def _piece(tensor: Tensor) -> Tensor:
    if tensor._level is not None:
        return tensor._inner
    if tensor._node is not None and state.grad_enabled:
        raise error(
            RuntimeError,
            "a local tensor that requires grad cannot be mixed with global ones. Use `to_global` or `detach` on it.",
        )
    return tensor


def _silently_boxed(call: Call, piece: Tensor, whole: Meta, source: Layout, target: Layout) -> Tensor:
    if _LOGS_BOXING and source.placement._index == 0:
        (old,), (new,) = (shifted(layout.sbp, whole.ndim) for layout in (source, target))
        if sent := cost(whole, old, new, len(source.placement._ranks)):
            print(f"fluvial: {call.primitive} converts {whole} from {old} to {new}: {sent:.0f} bytes", file=sys.stderr)
    return boxed(piece, whole, source, target)


class Sharding(Level):
    depth = 0
    views_may_copy = True

    def apply(self, call: Call, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        primitive = call.primitive
        if isinstance(primitive, Conversion):
            piece = primitive.convert(call, operands[0]._inner)
            return [piece if call.result.layout is None else wrapper(self, call.result, piece)]
        plan = _plan_for(call)
        pieces = [_piece(x) for x in operands]
        if plan.index is None:
            made = [pieces[0].detach() if primitive.is_view else nothing() for _ in plan.results]
        else:
            if plan.conversions:
                pieces = self._converted(call, plan, pieces)
            made = primitive.on_pieces(call, pieces, plan.pieces)
        results = [wrapper(self, *pair) for pair in zip(plan.results, (made,) if isinstance(made, Tensor) else made)]
        if primitive.is_view:
            # Even a view that is a copy has its operand's version counter, and so learns of writes.
            for view, skip in zip(results, primitive.skips(call)):
                view._storage, view._offset = operands[0]._storage, operands[0]._offset + skip
        return results

    def _converted(self, call: Call, plan: Plan, pieces: list[Tensor]) -> list[Tensor]:
        converted = pieces.copy()
        for number, source, target in plan.conversions:
            whole = call.operands[number]
            if number in read_operands(call):
                converted[number] = _silently_boxed(call, pieces[number], whole, source, target)
            else:
                converted[number] = blank(target.piece(whole.shape, plan.index or 0).shape)
        return converted

    def write(self, destination: Tensor, source: Tensor) -> None:
        view = destination._view
        if view is None or not view.path:
            return self._overwrite(destination, source)
        # The write goes through the same steps to a copy of the base, in a layout in which they are all true views.
        base, own = view.base, layout_of(view.base)
        _operand_layouts(copy.call(((), destination._meta, source._meta)))  # raises before any rank communicates
        layout = own if _needs_no_conversion(base._meta, view.steps) else own.with_sbp(broadcast)
        piece = _silently_boxed(copy.call(((), base._meta, base._meta)), base._inner, base._meta, own, layout)
        piece = nothing() if own.placement._index is None else copy_of(piece, order=order_of(base._meta))
        updated = wrapper(self, base._meta.with_layout(layout), piece)
        self._overwrite(replay(view.steps, updated), source)
        self._overwrite(base, updated)

    def _overwrite(self, destination: Tensor, source: Tensor) -> None:
        """Write into the destination's piece."""
        call = copy.call(((), destination._meta, source._meta))
        (own, given), whole, piece = _operand_layouts(call), source._meta, _piece(source)
        dim = own.sbp[0]._dim
        is_stretched = dim is not None and (-dim > whole.ndim or whole.shape[dim] != destination.shape[dim])
        if own.placement._index is None:
            piece = nothing()
        elif given.sbp == own.sbp == (partial_sum,) and whole.dtype is not destination.dtype:  # rounding is not linear
            total = _silently_boxed(call, piece, whole, given, own.with_sbp(broadcast))
            piece = boxed(total, whole, own.with_sbp(broadcast), own)
        else:
            piece = _silently_boxed(call, piece, whole, given, own.with_sbp(broadcast) if is_stretched else own)
        write(destination._inner, piece)
        if destination._storage is not destination._inner._storage:
            destination._storage.version += 1

    def adopt(self, tensor: Tensor) -> None:
        raise error(
            RuntimeError,
            "a global tensor cannot be written into a local one. Use the out-of-place form, or `to_local()` first.",
        )

    def unwrap_to_read(self, tensor: Tensor) -> Tensor:
        return in_layout(tensor.detach(), Layout(Placement.all("cpu"), (broadcast,)), copy=True)._inner

    def laid_out_like(self, gradient: Tensor, tensor: Tensor) -> Tensor:
        return in_layout(gradient, layout_of(tensor))

    def spread_like(self, constant: Tensor, tensor: Tensor) -> Tensor:
        return replicated(constant, layout_of(tensor).placement)


def replicated(whole: Tensor, placement: Placement) -> Tensor:
    """A broadcast tensor on the memory of `whole`, which every rank has."""
    piece = nothing() if placement._index is None else whole
    return wrapper(sharding, whole._meta.with_layout(Layout(placement, (broadcast,))), piece)


def _needs_no_conversion(meta: Meta, steps: Sequence[ViewStep]) -> bool:
    for primitive, attributes, index in steps:
        plan = _plan_for(primitive.call((attributes, meta)))
        if plan.conversions:
            return False
        meta = plan.results[index]
    return True


sharding = Sharding()
