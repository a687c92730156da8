"""Shared loops: nodes that run as one kernel, and the rules for what may share."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from fluvial.compiler.graph import Graph, Node
from fluvial.compiler.patterns import (
    Pattern,
    breaks_of,
    nest_evenly,
    pattern_of,
    rows_of,
    shape_with,
    strides_over,
    through,
)
from fluvial.core.primitive import Call
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.nest import Load, LoopNest, Position, Store
from fluvial.ir.steps import Operand, Temporary
from fluvial.primitives.loop import Body, LoopPrimitive

# Longer kernels take longer to compile and run out of registers, for little saved traffic.
_MOST_MEMBERS = 48


class Access(NamedTuple):
    buffer: int
    offset: int
    dtype: DType
    pattern: Pattern


class Member(NamedTuple):
    number: int  # the node's place in the graph
    call: Call
    reads: tuple[Access, ...]
    write: Access
    position: Pattern | None
    reduces: bool
    is_per_row: bool = False


class _Shape(NamedTuple):
    """What `Loops.of` works out once per call."""

    extent: int
    reads: dict[int, Pattern]
    write: Pattern
    position: Pattern | None
    rows: Pattern | None
    has_one_pass: bool
    breaks: frozenset[int]


def _shape_of(call: Call, primitive: LoopPrimitive) -> _Shape:
    space = primitive.space(call)
    reads = {number: pattern_of(space.shape, strides) for number, strides in space.reads.items()}
    write = pattern_of(space.shape, space.write)
    position = None if space.position is None else pattern_of(space.shape, space.position)
    rows = None if space.reduced is None else rows_of(space.shape, space.reduced)
    # Going over the elements again only pays while a row is in the cache, and other threads have rows of their own.
    has_one_pass = space.reduced is not None and (all(space.reduced) or bool(rows and rows[0][1]))
    patterns = (*reads.values(), write, position or (), rows or ())
    breaks = frozenset().union(*map(breaks_of, patterns))
    return _Shape(math.prod(space.shape), reads, write, position, rows, has_one_pass, breaks)


@dataclass(slots=True)
class Loops:
    members: list[Member]
    extent: int  # the number of iterations
    breaks: frozenset[int]
    rows: Pattern | None  # None if nothing is reduced
    has_one_pass: bool
    accesses: dict[int, frozenset[Access]]  # by buffer
    written: frozenset[int]
    writes_in_place: bool
    error: Callable[[int], Exception] | None

    @staticmethod
    def of(graph: Graph, node: Node, number: int) -> Loops | None:
        """The loops of one node, or None if it cannot share them."""
        call, primitive = node.call, node.call.primitive
        if not isinstance(primitive, LoopPrimitive):
            return None
        shape = call.memo.get(_Shape) or call.memo.setdefault(_Shape, _shape_of(call, primitive))
        if not shape.extent:
            return None
        reads = tuple(
            Access(
                graph.buffer(node.places[operand][0]), node.places[operand][1], call.operands[operand].dtype, pattern
            )
            for operand, pattern in shape.reads.items()
        )
        in_place = node.overwrites is not None
        write = Access(
            graph.buffer(node.results[0]), node.places[0][1] if in_place else 0, call.result.dtype, shape.write
        )
        members = [Member(number, call, reads, write, shape.position, shape.rows is not None)]
        return Loops(
            members, shape.extent, shape.breaks, shape.rows, shape.has_one_pass, _accesses(members),
            frozenset([write.buffer]), in_place, primitive.explain_failure(call),
        )  # fmt: skip

    def joined(self, other: Loops) -> Loops | None:
        """Loops that do the work of both, if there are such."""
        if len(self.members) + len(other.members) > _MOST_MEMBERS or (self.error and other.error):
            return None
        if self.members[0].call.device is not other.members[0].call.device:
            return None
        if self.extent != other.extent:
            large, small = (self, other) if self.extent > other.extent else (other, self)
            per_row = small._once_per_row(large)
            return per_row and large.joined(per_row)
        if self.rows is not None and other.rows is not None and self.rows != other.rows:
            return None
        rows = other.rows if self.rows is None else self.rows
        writes_in_place = self.writes_in_place or other.writes_in_place
        if writes_in_place and rows is not None:  # a later pass would read what an earlier one overwrote
            return None
        # Memory that one iteration writes must be touched by no other.
        written = self.written | other.written
        shared = {
            buffer: self.accesses[buffer] | other.accesses[buffer] for buffer in self.accesses.keys() & other.accesses
        }
        breaks = self.breaks | other.breaks
        if any(len(ways) > 1 and buffer in written for buffer, ways in shared.items()) or not nest_evenly(breaks):
            return None
        members = sorted(self.members + other.members)
        has_one_pass = self.has_one_pass or other.has_one_pass
        if has_one_pass and _needs_second_pass(members):
            return None
        accesses = self.accesses | other.accesses | shared
        error = self.error or other.error
        return Loops(members, self.extent, breaks, rows, has_one_pass, accesses, written, writes_in_place, error)

    def _once_per_row(self, host: Loops) -> Loops | None:
        """These loops, run once for each row that `host` reduces."""
        rows = host.rows
        if rows is None or self.rows is not None or self.extent != math.prod(size for size, step in rows if step):
            return None
        patterns = {access.pattern for ways in self.accesses.values() for access in ways}
        patterns.update(member.position for member in self.members if member.position is not None)
        lifted = {pattern: wide for pattern in patterns if (wide := through(pattern, rows)) is not None}
        if len(lifted) < len(patterns):
            return None

        def lift(access: Access) -> Access:
            return access._replace(pattern=lifted[access.pattern])

        members = [
            Member(number, call, tuple(map(lift, reads)), lift(write), None if at is None else lifted[at], False, True)
            for number, call, reads, write, at, _, _ in self.members
        ]
        breaks = frozenset().union(*map(breaks_of, lifted.values()))
        return Loops(
            members,
            host.extent,
            breaks,
            rows,
            False,
            _accesses(members),
            self.written,
            self.writes_in_place,
            self.error,
        )

    def as_nest(self, stored: set[int], locate: Callable[[int], tuple[int | Temporary, int]]) -> LoopNest:
        """The kernel, which stores only the buffers in `stored`. `locate` gives a buffer's argument and offset."""
        shape, body = shape_with(self.breaks), Body()
        operands: list[Operand] = []
        positions: list[tuple[int, ...]] = []
        terms: dict[Access, int] = {}

        def add_operand(access: Access) -> int:
            argument, start = locate(access.buffer)
            operands.append(
                Operand(argument, access.dtype, shape, strides_over(shape, access.pattern), start + access.offset)
            )
            return len(operands) - 1

        for member in self.members:
            for access in member.reads:
                if access not in terms:
                    terms[access] = body.add(Load(add_operand(access)), access.dtype)
            args = [terms[access] for access in member.reads]
            if member.position is not None:
                args.append(body.add(Position(len(positions)), dtypes.int64))
                positions.append(strides_over(shape, member.position))
            terms[member.write] = member.call.primitive.emit(member.call, body, *args)  # type: ignore[attr-defined]
        for access in dict.fromkeys(member.write for member in self.members if member.write.buffer in stored):
            body.add(Store(add_operand(access), terms[access]), access.dtype)
        reduced = [False] * len(shape) if self.rows is None else [not step for step in strides_over(shape, self.rows)]
        return LoopNest(body.terms(), shape, tuple(reduced), tuple(operands), tuple(positions), self.error)


def _accesses(members: list[Member]) -> dict[int, frozenset[Access]]:
    by_buffer: dict[int, frozenset[Access]] = {}
    for member in members:
        for access in (*member.reads, member.write):
            by_buffer[access.buffer] = by_buffer.get(access.buffer, frozenset()) | {access}
    return by_buffer


def _needs_second_pass(members: list[Member]) -> bool:
    """Whether work on every element waits for a reduction."""
    waiting = set()
    for member in members:
        waits = any(access.buffer in waiting for access in member.reads)
        if waits and not member.is_per_row:
            return True
        if waits or member.reduces:
            waiting.add(member.write.buffer)
    return False
