"""How one call on global tensors runs on this rank. Every choice depends on metas alone, so all ranks make the same."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.errors import error
from fluvial.core.primitive import Call
from fluvial.distributed.layout import Layout, MeshSbp
from fluvial.distributed.sbp import broadcast
from fluvial.distributed.signatures import Signature, choose_signatures, operands_of, results_of
from fluvial.primitives.creation import key_like, uniform


class Plan:
    """Convert the operands, run on the pieces, and convert the results if `kept` gives other layouts for them."""

    def __init__(self, call: Call, signatures: Sequence[Signature], kept: Sequence[MeshSbp] = ()) -> None:
        given = operand_layouts(call)
        self.placement = placement = given[0].placement
        self.signatures, self.index = signatures, placement._index
        wanted = [Layout(placement, sbp) for sbp in operands_of(signatures)]
        made = [Layout(placement, sbp) for sbp in results_of(signatures)]
        left = [Layout(placement, sbp) for sbp in kept] or [_marked(layout, given) for layout in made]
        self.conversions, self.afterwards = _differences(given, wanted), _differences(made, left)
        self.folded_axes = tuple(axis for axis, signature in enumerate(signatures) if signature.folds)
        self.results = [meta.with_layout(layout) for meta, layout in zip(call.results, left)]
        every = zip(call.operands + call.results, wanted + made)
        self.pieces = [layout.piece(meta.shape, self.index or 0) for meta, layout in every]


def plan_for(call: Call) -> Plan:
    """The plan that is cheapest for this call alone."""
    return call.memo.get(Plan) or call.memo.setdefault(Plan, Plan(call, _cheapest_signatures(call)))


def _cheapest_signatures(call: Call) -> Sequence[Signature]:
    given = operand_layouts(call)
    mesh = given[0].placement._mesh
    signatures, sent = choose_signatures(call, [layout.sbp for layout in given], mesh)
    if sent and any(layout.is_stored_split for layout in given):  # gather the parameters, and leave the rest alone
        restored = [x.along(x.zero.axis, broadcast) if x.zero and x.is_stored_split else x for x in given]
        signatures, _ = choose_signatures(call, [layout.sbp for layout in restored], mesh)
    return signatures


def _marked(result: Layout, given: Sequence[Layout]) -> Layout:
    """A split that comes from stored splits alone is one too, as in a cast or a transpose of a parameter."""
    zero = next((layout.zero for layout in given if layout.is_stored_split), None)
    if zero is None or result.sbp[zero.axis]._dim is None:
        return result
    is_inherited = all(layout.is_stored_split or layout.sbp[zero.axis]._dim is None for layout in given)
    return result._replace(zero=zero) if is_inherited else result


def _differences(old: Sequence[Layout], new: Sequence[Layout]) -> list[tuple[int, Layout, Layout]]:
    return [(number, a, b) for number, (a, b) in enumerate(zip(old, new)) if a.sbp != b.sbp]


def operand_layouts(call: Call) -> list[Layout]:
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
    return [meta.layout or Layout.whole_on(placements[0]) for meta in call.operands]
