"""What follows from a nest's terms and dtypes alone, whatever its sizes."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.code import Function, tracing
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.nest import Apply, Convert, Formula, Load, Position, Reduce, Require, Store, Term


class Body:
    """Terms go by their numbers. A *stream* is what has strides: each operand, then each set of position weights."""

    def __init__(self, terms: tuple[Term, ...], operand_dtypes: tuple[DType, ...]) -> None:
        self.terms, self.operand_dtypes = terms, operand_dtypes
        self.inputs = [_inputs(term) for term in terms]
        self.dtypes: list[DType] = []
        self.phases: list[int] = []  # how many reductions, one after another, a term has to wait for
        self.streams: dict[int, int] = {}
        for number, (term, inputs) in enumerate(zip(terms, self.inputs)):
            self.phases.append(max((self.phases[source] for source in inputs), default=0) + isinstance(term, Reduce))
            match term:
                case Load(operand) | Store(operand):
                    self.streams[number] = operand
                    self.dtypes.append(operand_dtypes[operand])
                case Position(weights):
                    self.streams[number] = len(operand_dtypes) + weights
                    self.dtypes.append(dtypes.int64)
                case Convert(dtype=dtype) | Apply(dtype=dtype):
                    self.dtypes.append(dtype)
                case _:
                    self.dtypes.append(self.dtypes[term.source])
        self.loads, self.stores, self.reductions = self._all(Load), self._all(Store), self._all(Reduce)
        used = set(self.needed([*self.stores, *self.reductions]))
        self.unused_checks = [number for number in self._all(Require) if number not in used]
        self.has_native_form = not any(dtype.is_complex for dtype in self.dtypes) and all(
            term.formula.native for term in terms if isinstance(term, Apply)
        )
        # Operands that are used as Python numbers are: widest dtype, and converted at once.
        converted = {term.source for term in terms if isinstance(term, Convert)}
        self.like_numbers = {
            self.streams[load]
            for load in self.loads
            if load in converted and self.dtypes[load] in (dtypes.float64, dtypes.int64)
        }

    def recipe(self) -> object:
        return self.terms, self.operand_dtypes

    def _all(self, kind: type) -> list[int]:
        return [number for number, term in enumerate(self.terms) if isinstance(term, kind)]

    def needed(self, roots: Iterable[int], known: Container[int] = ()) -> list[int]:
        """`roots` and what they use, in order. The search stops at `known` terms and at finished reductions."""
        roots = set(roots)
        wanted, found = set(roots), []
        for number in reversed(range(len(self.terms))):
            if number in wanted and number not in known:
                found.append(number)
                if number in roots or not isinstance(self.terms[number], Reduce):
                    wanted.update(self.inputs[number])
        return found[::-1]

    def sweeps(self, output_stores: Container[int]) -> list[list[int]]:
        """For each pass over the elements, the reductions, stores and checks that it is made for."""
        roots = [*self.reductions, *self.unused_checks, *(store for store in self.stores if store not in output_stores)]
        phases: dict[int, list[int]] = {}
        for root in roots:
            phases.setdefault(self.phases[root] - isinstance(self.terms[root], Reduce), []).append(root)
        return [phases[phase] for phase in sorted(phases)]

    @functools.cached_property
    def costs(self) -> list[int]:
        """Roughly the instructions of each term."""
        return [
            _cost(term.formula, tuple(self.dtypes[arg] for arg in term.args)) if isinstance(term, Apply) else 1
            for term in self.terms
        ]


analyse = functools.lru_cache(maxsize=4096)(Body)


def _inputs(term: Term) -> Sequence[int]:
    match term:
        case Load() | Position():
            return ()
        case Apply(args=args):
            return args
        case Require(source, condition):
            return source, condition
    return (term.source,)


@functools.cache
def _cost(formula: Formula, arg_dtypes: tuple[DType, ...]) -> int:
    assert formula.native
    probe = Function(formula.name)
    with tracing(probe):
        formula.native(*(kl.constant(0, dtypes.widened(dtype), 4) for dtype in arg_dtypes))
    # A block holds a loop or a library call, more often than not.
    return sum(40 if instruction.blocks else instruction.op != "constant" for instruction in probe.body)
