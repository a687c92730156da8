"""Writes a nest of complex arithmetic as one over the real and imaginary parts, which kernels can run."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.nest import Apply, Convert, Formula, Load, LoopNest, Reduce, Require, Store, Term
from fluvial.ir.steps import Operand
from fluvial.kernels import derived_maths, maths


def parts_of(x: Operand) -> list[Operand]:
    """Views of the real and the imaginary parts, or a real `x` itself."""
    if not x.dtype.is_complex:
        return [x]
    real = x._replace(dtype=dtypes.real_part(x.dtype))
    return [real.view(x.shape, [2 * stride for stride in x.strides], skip) for skip in (0, 1)]


def _quotient(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """The divisor is scaled first, so that its square neither overflows nor underflows."""
    scale = kl.maximum(abs(c), abs(d))
    x, y = c / scale, d / scale
    norm = (x * x + y * y) * scale
    return kl.select(scale == 0, a / scale, (a * x + b * y) / norm), kl.select(
        scale == 0, b / scale, (b * x - a * y) / norm
    )


def _rotated(length: Any, angle: Any) -> tuple[Any, Any]:
    return length * maths.cos(angle), kl.select(angle == 0, angle, length * maths.sin(angle))


# Each takes two values for each complex argument, and gives the parts of its result.
_RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "Add": lambda a, b, c, d: (a + c, b + d),
    "Subtract": lambda a, b, c, d: (a - c, b - d),
    "Multiply": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "Divide": _quotient,
    "Negate": lambda a, b: (-a, -b),
    "Conjugate": lambda a, b: (a, -b),
    "Abs": lambda a, b: (derived_maths.hypot(a, b),),
    "Exp": lambda a, b: _rotated(maths.exp(a), b),
    "Log": lambda a, b: (maths.log(derived_maths.hypot(a, b)), derived_maths.atan2(b, a)),
    "Equal": lambda a, b, c, d: ((a == c) & (b == d),),
    "NotEqual": lambda a, b, c, d: ((a != c) | (b != d),),
    "Where": lambda holds, a, b, c, d: (kl.select(holds, a, c), kl.select(holds, b, d)),
    "Complex": lambda a, b: (a, b),
    "real_part": lambda a, b: (a,),
}


def _part(name: str, part: int) -> Formula:
    return Formula(f"{name}{part}", lambda *parts: _RULES[name](*parts)[part], operator.index)


_PARTS = {name: (_part(name, 0), _part(name, 1)) for name in _RULES}
_ZERO = Formula("zero", lambda x: kl.constant(0, x.dtype), operator.index)
_EITHER = Formula("either", lambda a, b: (a != 0) | (b != 0), operator.index)


def in_real_terms(nest: LoopNest) -> LoopNest | None:
    """None if it has a formula for which there is no kernel."""
    operands: list[Operand] = []
    homes: list[range] = []
    for x in nest.operands:
        homes.append(range(len(operands), len(operands := operands + parts_of(x))))
    terms: list[Term] = []
    made: list[list[int]] = []  # for each term, its one or two new ones

    def added(*new: Term) -> list[int]:
        terms.extend(new)
        return list(range(len(terms) - len(new), len(terms)))

    def converted(parts: list[int], dtype: dtypes.dtype) -> list[int]:
        if dtype is dtypes.bool and len(parts) == 2:
            return added(Apply(_EITHER, tuple(parts), dtype))
        parts = added(*(Convert(part, dtypes.real_part(dtype)) for part in parts[: 1 + dtype.is_complex]))
        return (
            parts + added(Apply(_ZERO, (parts[0],), dtypes.real_part(dtype)))
            if len(parts) < 1 + dtype.is_complex
            else parts
        )

    for term in nest.body:
        match term:
            case Load(operand):
                made.append(added(*map(Load, homes[operand])))
            case Store(operand, source):
                parts = (
                    made[source]
                    if len(made[source]) == len(homes[operand])
                    else converted(made[source], nest.operands[operand].dtype)
                )
                made.append(added(*map(Store, homes[operand], parts)))
            case Convert(source, dtype):
                made.append(converted(made[source], dtype))
            case Require(source, condition):
                made.append(added(Require(*made[source], *made[condition])))
            case Reduce(reducer, source):
                if len(made[source]) == 2 and reducer.native is not operator.add:
                    return None
                made.append(added(*(Reduce(reducer, part) for part in made[source])))
            case Apply(formula, args, dtype):
                given = tuple(part for arg in args for part in made[arg])
                is_real = len(given) == len(args) and not dtype.is_complex
                formulas = [formula] * bool(formula.native) if is_real else _PARTS.get(formula.name, ())
                if not formulas:
                    return None
                made.append(
                    added(*(Apply(x, given, dtypes.real_part(dtype)) for x in formulas[: 1 + dtype.is_complex]))
                )
            case _:
                made.append(added(term))
    return nest._replace(body=tuple(terms), operands=tuple(operands))
