"""The layouts in which a primitive can run, and the choice among them. They follow from its labels and linearity."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fluvial.compiler.graph import read_operands
from fluvial.core.primitive import Call, Label
from fluvial.distributed.boxing import cost
from fluvial.distributed.layout import split_from_back
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.sbp import sbp as Sbp
from fluvial.ir.dtypes import is_inexact


class Signature(NamedTuple):
    """Along one axis of the mesh: with operands laid out so, the op runs on each rank's pieces alone."""

    operands: tuple[Sbp, ...]
    results: tuple[Sbp, ...]


def choose_signature(call: Call, given: Sequence[Sbp], count: int) -> Signature:
    """One that fits the operands as they are, or else the one that is cheapest to convert them to, on `count` ranks."""
    reads = read_operands(call)
    given = tuple(broadcast if sbp == partial_sum and n not in reads else sbp for n, sbp in enumerate(given))
    if partial_sum in given and _stays_partial(call, given):
        return Signature(given, (partial_sum,))

    def price(signature: Signature) -> tuple[float, int]:
        changed = [number for number, sbp in enumerate(given) if sbp != signature.operands[number]]
        # One rank chooses as two would, so that a script sees the same layouts when it runs alone.
        sent = sum(
            cost(call.operands[n], given[n], signature.operands[n], max(count, 2)) for n in changed if n in reads
        )
        return sent, len(changed)

    replicated = Signature((broadcast,) * len(given), (broadcast,) * len(call.results))
    return min([*_splits(call, given, count), replicated], key=price)


def _stays_partial(call: Call, given: Sequence[Sbp]) -> bool:
    """A sum is put off only if that needs no conversion, and leaves no more to add up later than there is now."""
    partial = {number for number, sbp in enumerate(given) if sbp != broadcast}
    addends, result = [call.operands[number] for number in partial], call.result
    return (
        all(given[number] == partial_sum for number in partial)
        and partial in call.primitive.linear_groups(call)
        and len(call.results) == 1
        and result.numel <= sum(meta.numel for meta in addends)
        # Integers wrap around, and booleans saturate, in their own dtype only.
        and all(meta.dtype is result.dtype or (is_inexact(meta.dtype) and is_inexact(result.dtype)) for meta in addends)
    )


def _splits(call: Call, given: Sequence[Sbp], count: int) -> Iterator[Signature]:
    """A signature for each label along which the work can be shared."""
    labels, groups = call.primitive.labels(call), call.primitive.linear_groups(call)
    # An operand such as a bias must enter a sum over the ranks once, not once for each of them.
    added_once = set.intersection(*groups) if groups else set()
    for label in dict.fromkeys(label for dims in labels.operands for label in dims if label is not None):
        is_summed = label in labels.summed
        operands = tuple(
            _split_at(label, dims) or (partial_sum if is_summed and number in added_once else broadcast)
            for number, dims in enumerate(labels.operands)
        )
        results = tuple(_split_at(label, dims) or partial_sum for dims in labels.results)
        every = zip(call.operands + call.results, operands + results)
        sizes = {meta.shape[sbp._dim] for meta, sbp in every if sbp._dim is not None}
        pieces_match = len(sizes) == 1 or not any(size % count for size in sizes)
        is_worthwhile = min(sizes) >= count or any(a == b and a._dim is not None for a, b in zip(given, operands))
        if pieces_match and is_worthwhile and (is_summed or partial_sum not in results):
            yield Signature(operands, results)


def _split_at(label: Label, dims: Sequence[Label]) -> Sbp | None:
    return split_from_back(dims.index(label) - len(dims)) if label in dims else None
