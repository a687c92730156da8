"""The primitives that change a global tensor's layout, or its gradient's."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Piece, Primitive
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributed.boxing import boxed
from fluvial.distributed.layout import Layout, MeshSbp, layout_of
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.stages import announce_move
from fluvial.primitives.creation import CONTIGUOUS, copy_of
from fluvial.primitives.joining import labels_except
from fluvial.primitives.views import ViewPrimitive


class Conversion(Primitive):
    """It needs no signature: `infer` gives its result's layout, and ranks outside the placement take part too."""

    def convert(self, call: Call, piece: Tensor) -> Tensor:
        """This rank's piece of the result, from its piece of the operand."""
        raise NotImplementedError


class Relayout(Conversion):
    """A copy in `layout`. Its gradient goes back to `origin`, as `grad_sbp` or else with the sbp that it has."""

    changes_device = True

    def infer(self, x: Meta, *, layout: Layout, origin: Layout, grad_sbp: MeshSbp | None) -> Meta:
        return x.fresh(x.shape).on(layout.placement._device).with_layout(x.layout and layout)

    def convert(self, call: Call, piece: Tensor) -> Tensor:
        (x,) = call.operands
        assert x.layout is not None
        result = boxed(piece, x, x.layout, call.named["layout"])
        return copy_of(result, order=CONTIGUOUS) if result._storage is piece._storage else result

    def vjp_x(self, grad: Tensor, origin: Layout, grad_sbp: MeshSbp | None) -> Tensor:
        sbp = grad_sbp or layout_of(grad).sbp
        if len(sbp) != len(origin.sbp):
            sbp = origin.replacing(partial_sum, broadcast).sbp
        return in_layout(grad, Layout(origin.placement, sbp), is_pinned=grad_sbp is not None)


class PinGradient(ViewPrimitive):
    """The operand as it is. Its gradient is converted to `layout`."""

    def infer(self, x: Meta, *, layout: Layout) -> Meta:
        return x

    def labels(self, call: Call) -> Labels:
        return labels_except(call)

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Tensor:
        return operands[0].detach()

    def vjp_x(self, grad: Tensor, layout: Layout) -> Tensor:
        return in_layout(grad, layout)


relayout, pin_gradient = Relayout(), PinGradient()


def in_layout(
    x: Tensor, layout: Layout, grad_sbp: MeshSbp | None = None, copy: bool = False, is_pinned: bool = True
) -> Tensor:
    """The global tensor `x` in `layout`: itself, or a view of itself, if it is so already."""
    current, advisor = layout_of(x), state.advisor
    if not (copy or layout != current or (is_pinned and advisor is not None and advisor.sees_every_pin)):
        return x if grad_sbp is None else pin_gradient(x, attributes=(Layout(layout.placement, grad_sbp),))
    if layout.placement != current.placement:
        _announce(x, current, layout)
    result = relayout(x, attributes=(layout, current, grad_sbp))
    if advisor is not None:
        advisor.note_conversion(x, result, is_pinned)
    return result


def _announce(x: Tensor, source: Layout, target: Layout) -> None:
    senders, receivers = frozenset(source.placement._ranks), frozenset(target.placement._ranks)
    needs_no_message = x._node is None and receivers <= senders and set(source.sbp) == {broadcast}
    if senders != receivers and not needs_no_message:
        announce_move(attributes=((senders, receivers),))
