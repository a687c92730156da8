"""A step's choices of layout, and the cost model over them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.distributed.layout import Layout, MeshSbp
from fluvial.distributed.placements import Mesh
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.routes import move_bytes
from fluvial.distributed.signatures import Signature, pieces_match
from fluvial.parallel.automatic.search import Term, minimize

# These only break ties, in this order. Together they stay under a byte, for which no byte is ever traded.
_MESSAGE, _OPS_ELEMENTS, _HELD_BYTES = 1e-4, 1e-5, 1e-6
_FORBIDDEN = 1e30


class Prices(NamedTuple):
    """In bytes that a rank could send instead."""

    arithmetic: float  # of one floating-point operation
    message: float
    memory: float = 0  # of holding one byte


@dataclass(eq=False)
class Choice:
    """An op's signatures, or a tensor's layout as an op that gives back its operand."""

    mesh: Mesh
    options: list[list[Signature]]  # for each axis
    picked: list[Signature]
    call: Call | None = None

    def varied(self, axis: int) -> list[list[Signature]]:
        """What `picked` would be, with each option on `axis`."""
        options = self.options[axis] if axis < len(self.mesh) else ()
        return [[*self.picked[:axis], option, *self.picked[axis + 1 :]] for option in options] or [self.picked]


class Port(NamedTuple):
    """One of a choice's operands or results."""

    choice: Choice
    is_result: bool
    number: int

    def sbp(self, signatures: Sequence[Signature] | None = None) -> MeshSbp:
        return tuple(
            [(x.results if self.is_result else x.operands)[self.number] for x in signatures or self.choice.picked]
        )


class Flow(NamedTuple):
    """A tensor that is converted from the layout of one port to that of another."""

    source: Port
    target: Port
    whole: Meta
    placements: tuple[Placement, Placement]
    share: float = 1  # of the micro-batches in which it happens

    def sent(self, source: MeshSbp, target: MeshSbp) -> float:
        return self.share * _bytes(self.whole, self.placements, source, target)


@functools.lru_cache(maxsize=1 << 16)
def _bytes(whole: Meta, placements: tuple[Placement, Placement], source: MeshSbp, target: MeshSbp) -> float:
    return move_bytes(whole, Layout(placements[0], source), Layout(placements[1], target))


def _parts(mesh: Mesh, are_split: Sequence[bool]) -> int:
    return math.prod(count for count, is_split in zip(mesh, are_split) if is_split)


def _work_share(choice: Choice, signatures: Sequence[Signature]) -> float:
    return 1 / _parts(choice.mesh, [signature.label is not None for signature in signatures])


def _held_share(port: Port, signatures: Sequence[Signature]) -> float:
    return 1 / _parts(port.choice.mesh, [sbp._dim is not None for sbp in port.sbp(signatures)])


def _folding_bytes(choice: Choice, signatures: Sequence[Signature]) -> float:
    count = _parts(choice.mesh, [signature.folds for signature in signatures])
    if choice.call is None or count == 1:
        return 0
    each = choice.call.result.nbytes * _held_share(Port(choice, True, 0), signatures)
    return each * (count - 1) * math.prod(choice.mesh)


def _arithmetic(choice: Choice) -> int:
    return 0 if choice.call is None else 2 * choice.call.primitive.multiplications(choice.call)


@dataclass
class Problem:
    choices: list[Choice] = field(default_factory=list)
    flows: list[Flow] = field(default_factory=list)
    held: dict[Port, int] = field(default_factory=dict)  # the bytes of what outlasts the forward pass, whole

    def communication(self) -> float:
        """The bytes that all ranks send together."""
        converting = sum(flow.sent(flow.source.sbp(), flow.target.sbp()) for flow in self.flows)
        return converting + sum(_folding_bytes(choice, choice.picked) for choice in self.choices)

    def arithmetic(self) -> tuple[float, int]:
        """The floating-point operations of the large products: one rank's share of each, and all."""
        own = sum(_arithmetic(choice) * _work_share(choice, choice.picked) for choice in self.choices)
        return own, sum(map(_arithmetic, self.choices))

    def memory(self) -> float:
        """One rank's share of each tensor that is held."""
        return sum(nbytes * _held_share(port, port.choice.picked) for port, nbytes in self.held.items())

    def solve(self, prices: Prices) -> None:
        """One axis at a time, with the others as they are. Each round leaves the cost no higher."""
        axes = sorted({axis for choice in self.choices for axis, count in enumerate(choice.mesh) if count > 1})
        for axis in axes * min(len(axes), 2):
            variants = {choice: choice.varied(axis) for choice in self.choices}
            numbers = {choice: number for number, choice in enumerate(self.choices)}
            current = [variants[choice].index(choice.picked) for choice in self.choices]
            terms = [Term(tuple(map(numbers.__getitem__, on)), costs) for on, costs in self._terms(variants, prices)]
            for choice, best in zip(self.choices, minimize([*map(len, variants.values())], terms, current)):
                choice.picked = variants[choice][best]

    def _terms(
        self, variants: dict[Choice, list[list[Signature]]], prices: Prices
    ) -> Iterator[tuple[tuple[Choice, ...], np.ndarray]]:
        """Each part of one rank's cost, for each variant of the choices that it depends on."""
        for choice, options in variants.items():
            yield (choice,), np.array([_own_cost(choice, option, prices) for option in options])
        for port, nbytes in self.held.items():
            shares = np.array([_held_share(port, option) for option in variants[port.choice]])
            yield (port.choice,), shares * (nbytes * prices.memory + _HELD_BYTES)
        for flow in self.flows:
            sources, targets = ([port.sbp(option) for option in variants[port.choice]] for port in flow[:2])
            sent = np.array([[flow.sent(source, target) for target in targets] for source in sources])
            costs = sent / len(flow.placements[0]._ranks) + (sent > 0) * (prices.message * flow.share + _MESSAGE)
            is_own = flow.source.choice is flow.target.choice
            yield (
                ((flow.source.choice,), costs.diagonal())
                if is_own
                else ((flow.source.choice, flow.target.choice), costs)
            )


def _own_cost(choice: Choice, signatures: Sequence[Signature], prices: Prices) -> float:
    if choice.call is None:
        return 0
    if not pieces_match(choice.call, signatures, choice.mesh):
        return _FORBIDDEN
    work = _arithmetic(choice) * prices.arithmetic + _OPS_ELEMENTS * (not choice.call.primitive.is_view)
    return work * _work_share(choice, signatures) + _folding_bytes(choice, signatures) / math.prod(choice.mesh)
