"""The layouts in which a primitive can run, and the choice among them. They follow from its labels and linearity."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Label, read_operands
from fluvial.distributed.layout import MeshSbp, split_from_back
from fluvial.distributed.placements import Mesh
from fluvial.distributed.routes import conversion_bytes
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.sbp import sbp as Sbp
from fluvial.ir.dtypes import is_inexact


class Signature(NamedTuple):
    """Along one axis of the mesh: with operands laid out so, the op runs on each rank's pieces alone."""

    operands: tuple[Sbp, ...]
    results: tuple[Sbp, ...]
    label: Label = None  # along which the ranks share the work
    folds: bool = False  # if so, they then gather their results and combine them


def operands_of(signatures: Sequence[Signature]) -> list[MeshSbp]:
    return list(zip(*(signature.operands for signature in signatures)))


def results_of(signatures: Sequence[Signature]) -> list[MeshSbp]:
    return list(zip(*(signature.results for signature in signatures)))


def choose_signatures(call: Call, given: Sequence[MeshSbp], mesh: Mesh) -> tuple[tuple[Signature, ...], float]:
    """One for each axis: those that the operands fit, or else those that cost the fewest bytes. Returns that too."""
    reads = read_operands(call)
    given = [sbp if n in reads else _without_sums(sbp) for n, sbp in enumerate(given)]
    priced_mesh = tuple(max(count, 2) for count in mesh)  # so that a script sees the same layouts when it runs alone

    def price(signatures: tuple[Signature, ...]) -> tuple[float, int]:
        changed = [(n, wanted) for n, wanted in enumerate(operands_of(signatures)) if wanted != given[n]]
        sent = sum(_price(call.operands[n], priced_mesh, given[n], wanted) for n, wanted in changed if n in reads)
        return sent, sum(old != new for n, wanted in changed for old, new in zip(given[n], wanted))

    candidates = [_candidates(call, along, count) for along, count in zip(zip(*given), mesh)]
    best = min((some for some in itertools.product(*candidates) if pieces_match(call, some, mesh)), key=price)
    return best, price(best)[0]


def _price(operand: Meta, mesh: Mesh, given: MeshSbp, wanted: MeshSbp) -> float:
    """Padding a split to a partial sum sends nothing now, but the way back will."""
    back = tuple([old if old._dim is not None and new == partial_sum else new for old, new in zip(given, wanted)])
    return conversion_bytes(operand, mesh, given, wanted) + conversion_bytes(operand, mesh, wanted, back)


def _without_sums(sbp: MeshSbp) -> MeshSbp:
    return tuple([broadcast if one == partial_sum else one for one in sbp])


def _candidates(call: Call, given: tuple[Sbp, ...], count: int) -> list[Signature]:
    """A sum is put off only if that needs no conversion, and leaves no more to add up later than there is now."""
    for signature in _partial_sums(call) if partial_sum in given else ():
        addends = sum(meta.numel for meta, sbp in zip(call.operands, given) if sbp == partial_sum)
        if signature.operands == given and call.result.numel <= addends:
            return [signature]

    def is_worthwhile(split: Signature) -> bool:
        is_given = any(a == b and a._dim is not None for a, b in zip(given, split.operands))
        return is_given or min(_split_sizes(call, split)) >= count

    return [*filter(is_worthwhile, _splits(call)), _replicated(call)]


def all_signatures(call: Call, count: int) -> list[Signature]:
    """Those along an axis of `count` ranks that leave none of them without work."""
    splits = [split for split in _splits(call) if min(_split_sizes(call, split)) >= count]
    return [_replicated(call), *splits, *_partial_sums(call)]


def pieces_match(call: Call, signatures: Sequence[Signature], mesh: Mesh) -> bool:
    """Dimensions of different sizes that share a label, as in a reshape, correspond only if they split evenly."""
    for signature in signatures:
        if len(sizes := _split_sizes(call, signature)) > 1:
            parts = math.prod(count for other, count in zip(signatures, mesh) if other.label == signature.label)
            if any(size % parts for size in sizes):
                return False
    return True


def _split_sizes(call: Call, signature: Signature) -> set[int]:
    every = zip(call.operands + call.results, signature.operands + signature.results)
    return {meta.shape[sbp._dim] for meta, sbp in every if sbp._dim is not None}


def _replicated(call: Call) -> Signature:
    return Signature((broadcast,) * len(call.operands), (broadcast,) * len(call.results))


def _partial_sums(call: Call) -> Iterator[Signature]:
    result = call.result.dtype
    for group in call.primitive.linear_groups(call) if len(call.results) == 1 else ():
        # Integers wrap around, and booleans saturate, in their own dtype only.
        dtypes = [call.operands[number].dtype for number in group]
        if group and all(dtype is result or (is_inexact(dtype) and is_inexact(result)) for dtype in dtypes):
            operands = tuple(partial_sum if number in group else broadcast for number in range(len(call.operands)))
            yield Signature(operands, (partial_sum,))


def _splits(call: Call) -> Iterator[Signature]:
    """A signature for each label along which the work can be shared."""
    labels, groups = call.primitive.labels(call), call.primitive.linear_groups(call)
    # An operand such as a bias must enter a sum over the ranks once, not once for each of them.
    added_once = set.intersection(*groups) if groups else set()
    for label in dict.fromkeys(label for dims in labels.operands for label in dims if label is not None):
        is_summed, folds = label in labels.summed, label in labels.folded
        operands = tuple(
            _split_at(label, dims) or (partial_sum if is_summed and number in added_once else broadcast)
            for number, dims in enumerate(labels.operands)
        )
        results = tuple(_split_at(label, dims) or (broadcast if folds else partial_sum) for dims in labels.results)
        if is_summed or partial_sum not in results:
            yield Signature(operands, results, label, folds)


def _split_at(label: Label, dims: Sequence[Label]) -> Sbp | None:
    return split_from_back(dims.index(label) - len(dims)) if label in dims else None
