"""The primitives between local and global tensors. Each is the other's derivative.

The derivatives are those of the sum of all ranks' local results. So `to_local` of a broadcast tensor adds up the ranks'
gradients, and the rank whose tensor was broadcast gets the whole of its gradient.
"""

from __future__ import annotations

from typing import Any

from fluvial.core.dispatch import apply, refresh, tape
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Primitive
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, wrapper
from fluvial.distributed.collectives import Shape, broadcast_first, nothing, zeros
from fluvial.distributed.layout import Layout
from fluvial.distributed.relayout import Conversion, in_layout
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.sharding import sharding
from fluvial.primitives.creation import CONTIGUOUS, copy_of


def _dual(layout: Layout) -> Layout:
    swapped = {broadcast: partial_sum, partial_sum: broadcast}
    return layout.with_sbp(*(swapped.get(sbp, sbp) for sbp in layout.sbp))


def _replace_last(shape: Shape, old: Shape, new: Shape) -> Shape:
    """Any dimensions before `old` are a batch."""
    return shape[: len(shape) - len(old)] + new


class Assemble(Primitive):
    """The global tensor of shape `whole`, from a copy of each rank's tensor of shape `local`."""

    def infer(self, x: Meta, *, layout: Layout, whole: Shape, local: Shape) -> Meta:
        return x.fresh(_replace_last(x.shape, local, whole))

    def __call__(self, *operands: Tensor, attributes: tuple[Any, ...] = ()) -> Tensor:
        # Dispatch finds a level through the operands, and this one is not global yet.
        (x,), layout = operands, attributes[0]
        if refresh(x)._level is not None:
            return apply(self, x, attributes=attributes)
        call = self.call((attributes, x._meta))
        if layout.placement._index is None:
            piece = nothing()
        elif len(ranks := layout.placement._group(layout.axes_of(broadcast))) > 1:
            piece = broadcast_first(x.detach(), attributes=(ranks, (), x._meta.shape))
        else:
            piece = copy_of(x.detach(), order=CONTIGUOUS)
        result = wrapper(sharding, call.result.with_layout(layout), piece)
        if x._node is not None and state.grad_enabled:
            if state.recorder is not None:
                state.recorder.note_sources(operands)
            tape.record(call, 1, operands, (result,))
        return result

    def vjp_x(self, grad: Tensor, layout: Layout, whole: Shape, local: Shape) -> Tensor:
        if broadcast in layout.sbp:
            grad = in_layout(grad, layout.replacing(partial_sum, broadcast))
        return take_piece(in_layout(grad, _dual(layout)), attributes=(_dual(layout), whole, local))


class TakePiece(Conversion):
    """This rank's piece of a tensor that is in `layout`, on the same memory. Zeros outside the placement."""

    def infer(self, x: Meta, *, layout: Layout, whole: Shape, local: Shape) -> Meta:
        return x.fresh(_replace_last(x.shape, whole, local))

    def convert(self, call: Call, piece: Tensor) -> Tensor:
        is_outside = call.named["layout"].placement._index is None
        return zeros(call.result.shape, call.result.dtype, call.device) if is_outside else piece.detach()

    def vjp_x(self, grad: Tensor, layout: Layout, whole: Shape, local: Shape) -> Tensor:
        return assemble(grad, attributes=(_dual(layout), whole, local))


assemble, take_piece = Assemble(), TakePiece()
