"""The base of primitives that are terms of a loop nest, and so can be fused with each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fluvial.core.device import backend_of
from fluvial.core.primitive import Call, Primitive
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.nest import Apply, Convert, Formula, Load, LoopNest, Position, Store, Term
from fluvial.ir.steps import Operand, Step


class Body:
    """Builds a nest's terms, each distinct one once."""

    def __init__(self) -> None:
        self.numbers: dict[Term, int] = {}
        self.dtypes: list[DType] = []

    def add(self, term: Term, dtype: DType) -> int:
        number = self.numbers.setdefault(term, len(self.dtypes))
        if number == len(self.dtypes):
            self.dtypes.append(dtype)
        return number

    def convert(self, source: int, dtype: DType) -> int:
        return source if self.dtypes[source] is dtype else self.add(Convert(source, dtype), dtype)

    def apply(self, formula: Formula, args: Sequence[int], dtype: DType) -> int:
        return self.add(Apply(formula, tuple(args), dtype), dtype)

    def terms(self) -> tuple[Term, ...]:
        return tuple(self.numbers)


class Space(NamedTuple):
    """The loops of one call, outermost first, and the strides over them of what it reads and writes."""

    shape: tuple[int, ...]
    reads: dict[int, tuple[int, ...]]  # by operand number
    write: tuple[int, ...]
    reduced: tuple[bool, ...] | None = None  # None unless the call reduces
    position: tuple[int, ...] | None = None  # weights of the loop indices, if the call uses them

    def permuted(self, order: Sequence[int]) -> Space:
        def permute(values: tuple[int, ...]) -> tuple[int, ...]:
            return tuple([values[dim] for dim in order])

        return Space(
            permute(self.shape),
            {number: permute(strides) for number, strides in self.reads.items()},
            permute(self.write),
            self.reduced and tuple([self.reduced[dim] for dim in order]),
            self.position and permute(self.position),
        )


class LoopPrimitive(Primitive):
    def space(self, call: Call) -> Space:
        raise NotImplementedError

    def emit(self, call: Call, body: Body, *args: int) -> int:
        """Add this call's terms. `args` are the terms of the operands that it reads, then of its position."""
        raise NotImplementedError

    def explain_failure(self, call: Call) -> Callable[[int], Exception] | None:
        """The nest's `error`, if `emit` adds a `Require`."""
        return None

    def plan(self, call: Call, results: Sequence[Operand], operands: Sequence[Operand]) -> list[Step]:
        space, body = self.space(call), Body()
        arrays = [operands[number].view(space.shape, strides) for number, strides in space.reads.items()]
        args = [body.add(Load(number), array.dtype) for number, array in enumerate(arrays)]
        positions = () if space.position is None else (space.position,)
        args += [body.add(Position(0), dtypes.int64) for _ in positions]
        body.add(Store(len(arrays), self.emit(call, body, *args)), call.result.dtype)
        arrays.append(results[0].view(space.shape, space.write))
        reduced = space.reduced or (False,) * len(space.shape)
        nest = LoopNest(body.terms(), space.shape, reduced, tuple(arrays), positions, self.explain_failure(call))
        return backend_of(call.device).loops(nest)
