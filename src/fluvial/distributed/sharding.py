"""The level of global tensors. It turns a primitive on them into conversions, and a primitive on this rank's pieces.

A global tensor's meta has the logical shape and strides, and the layout. It wraps its piece, a plain local tensor that
the tape never follows.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from fluvial.core.dispatch import ViewStep, replay
from fluvial.core.errors import error
from fluvial.core.level import Level
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, read_operands
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, blank, wrapper
from fluvial.distributed.advice import advised_by
from fluvial.distributed.boxing import boxed_to_read
from fluvial.distributed.collectives import all_gather, nothing
from fluvial.distributed.layout import Layout, layout_of, shifted, split_from_back
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.plans import Plan, operand_layouts, plan_for
from fluvial.distributed.relayout import Conversion, in_layout
from fluvial.distributed.routes import move_bytes
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.primitives.creation import copy_of, order_of
from fluvial.primitives.mutation import copy, write

_LOGS_BOXING = os.environ.get("FLUVIAL_LOG_BOXING", "0") not in ("", "0")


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
    if _LOGS_BOXING and source.placement._index == 0 and (sent := move_bytes(whole, source, target)):
        old, new = (", ".join(map(str, shifted(layout.sbp, whole.ndim))) for layout in (source, target))
        print(f"fluvial: {call.primitive} converts {whole} from {old} to {new}: {sent:.0f} bytes", file=sys.stderr)
    return boxed_to_read(piece, whole, source, target)


def _run(call: Call, plan: Plan, pieces: list[Tensor]) -> Sequence[Tensor]:
    for number, source, target in plan.conversions:
        if number in read_operands(call):
            pieces[number] = _silently_boxed(call, pieces[number], call.operands[number], source, target)
        else:
            pieces[number] = blank(plan.pieces[number].shape, call.operands[number].device)
    made = call.primitive.on_pieces(call, pieces, plan.pieces)
    if plan.folded_axes and len(ranks := plan.placement._group(plan.folded_axes)) > 1:
        stacked = all_gather(made[None], attributes=(ranks, (0,), (len(ranks), *made._meta.shape)))
        made = call.primitive.fold(stacked)
    made = [made] if isinstance(made, Tensor) else list(made)
    for number, source, target in plan.afterwards:
        made[number] = _silently_boxed(call, made[number], call.results[number], source, target)
    return made


class Sharding(Level):
    depth = 0
    views_may_copy = True

    def apply(self, call: Call, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        primitive, advisor = call.primitive, state.advisor
        if isinstance(primitive, Conversion):
            piece = primitive.convert(call, operands[0]._inner)
            return [piece if call.result.layout is None else wrapper(self, call.result, piece)]
        plan = plan_for(call) if advisor is None else advisor.revise(call, plan_for(call))
        pieces = [_piece(x) for x in operands]
        if plan.index is None:
            made: Sequence[Tensor] = [pieces[0].detach() if primitive.is_view else nothing() for _ in plan.results]
        else:
            made = _run(call, plan, pieces)
        results = [wrapper(self, *pair) for pair in zip(plan.results, made)]
        if primitive.is_view:
            # Even a view that is a copy has its operand's version counter, and so learns of writes.
            for view, skip in zip(results, call.skips):
                view._storage, view._offset = operands[0]._storage, operands[0]._offset + skip
        if advisor is not None:
            advisor.note_op(call, plan, operands, results)
        return results

    def write(self, destination: Tensor, source: Tensor) -> None:
        view = destination._view
        if state.advisor is not None:
            state.advisor.note_write(destination, source)
        if view is None or not view.path:
            return self._overwrite(destination, source)
        # The write goes through the same steps to a copy of the base, in a layout in which they are all true views.
        base, own = view.base, layout_of(view.base)
        operand_layouts(copy.call(((), destination._meta, source._meta)))  # raises before any rank communicates
        layout = own if _needs_no_conversion(base._meta, view.steps) else Layout.whole_on(own.placement)
        piece = _silently_boxed(copy.call(((), base._meta, base._meta)), base._inner, base._meta, own, layout)
        piece = nothing() if own.placement._index is None else copy_of(piece, order=order_of(base._meta))
        updated = wrapper(self, base._meta.with_layout(layout), piece)
        with advised_by(None):
            self._overwrite(replay(view.steps, updated), source)
        self._overwrite(base, updated)

    def _overwrite(self, destination: Tensor, source: Tensor) -> None:
        """Write into the destination's piece."""
        call = copy.call(((), destination._meta, source._meta))
        (wanted, given), whole, piece = operand_layouts(call), source._meta, _piece(source)
        for dim in range(-destination.ndim, 0):
            if -dim > whole.ndim or whole.shape[dim] != destination.shape[dim]:  # the write stretches it
                wanted = wanted.replacing(split_from_back(dim), broadcast)
        if whole.dtype is not destination.dtype and partial_sum in wanted.sbp:  # rounding is not linear
            summed = given.replacing(partial_sum, broadcast)
            piece, given = _silently_boxed(call, piece, whole, given, summed), summed
        is_outside = wanted.placement._index is None
        write(destination._inner, nothing() if is_outside else _silently_boxed(call, piece, whole, given, wanted))
        if destination._storage is not destination._inner._storage:
            destination._storage.version += 1

    def adopt(self, tensor: Tensor) -> None:
        raise error(
            RuntimeError,
            "a global tensor cannot be written into a local one. Use the out-of-place form, or `to_local()` first.",
        )

    def unwrap_to_read(self, tensor: Tensor) -> Tensor:
        return in_layout(tensor.detach(), Layout.whole_on(Placement.all(tensor.device.type)), copy=True)._inner

    def laid_out_like(self, gradient: Tensor, tensor: Tensor) -> Tensor:
        return in_layout(gradient, layout_of(tensor).of_gradient)

    def spread_like(self, constant: Tensor, tensor: Tensor) -> Tensor:
        return replicated(constant, layout_of(tensor).placement)

    def split_like(self, whole: Tensor, like: Meta, dim: int) -> Tensor:
        layout = layout_of(whole)
        for axis in like.layout.axes_of(split_from_back(dim)) if like.layout else ():
            layout = layout.along(axis, split_from_back(dim))
        return in_layout(whole, layout)


def replicated(whole: Tensor, placement: Placement) -> Tensor:
    """A broadcast tensor on the memory of `whole`, which every rank has."""
    piece = nothing() if placement._index is None else whole.to(placement._device)
    return wrapper(sharding, whole._meta.with_layout(Layout.whole_on(placement)), piece)


def _needs_no_conversion(meta: Meta, steps: Sequence[ViewStep]) -> bool:
    for primitive, attributes, index in steps:
        plan = plan_for(primitive.call((attributes, meta)))
        if plan.conversions:
            return False
        meta = plan.results[index]
    return True


sharding = Sharding()
