"""Loop nests: pointwise formulas and reductions over one iteration space, which a backend runs as one kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import Operand
from fluvial.ir.values import Value


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of single elements, stated in the kernel language and in NumPy.

    Both get 16-bit floats as float32, and their result is converted to the term's dtype. A formula with no `native`
    form sends its nest to NumPy, as complex numbers do.
    """

    name: str
    native: Callable[..., Value] | None
    reference: Callable[..., Any]

    def recipe(self) -> Any:
        return self.name, self.native


@dataclass(frozen=True, eq=False)
class Reducer:
    """An associative and commutative way to combine elements."""

    name: str
    identity: Callable[[DType], float]
    native: Callable[[Value, Value], Value]
    reference: np.ufunc
    # Rounding errors pile up, so long floating-point runs are combined block by block, in float64.
    rounds: bool = False


# Terms refer to earlier terms of their body by number. They are frozen dataclasses, not tuples, so that terms of
# different kinds never compare equal.


@dataclass(frozen=True, slots=True)
class Load:
    operand: int


@dataclass(frozen=True, slots=True)
class Position:
    """The int64 sum of each loop index times its weight in `LoopNest.positions[weights]`."""

    weights: int


@dataclass(frozen=True, slots=True)
class Convert:
    """Narrowing rounds, even if the next term widens again: fusing never changes a result."""

    source: int
    dtype: DType


@dataclass(frozen=True, slots=True)
class Apply:
    formula: Formula
    args: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True, slots=True)
class Reduce:
    """Combine `source` over the nest's reduced dimensions. Later terms may use the result at every element."""

    reducer: Reducer
    source: int


@dataclass(frozen=True, slots=True)
class Require:
    """The value of `source`, an integer. Where `condition` is false, the nest stops and raises `error(value)`."""

    source: int
    condition: int


@dataclass(frozen=True, slots=True)
class Store:
    operand: int
    source: int


Term: TypeAlias = Load | Position | Convert | Apply | Reduce | Require | Store


class LoopNest(NamedTuple):
    """Every operand has the nest's `shape`, with stride 0 where it is broadcast. Dimensions come outermost first.

    A stored operand either varies over all dimensions or has stride 0 over exactly the reduced ones; in the latter
    case its source does not vary over them. In a nest with no reduction, a stored operand may be the very memory of a
    loaded one, element for element, so an element's loads all come before its stores.
    """

    body: tuple[Term, ...]
    shape: tuple[int, ...]
    reduced: tuple[bool, ...]
    operands: tuple[Operand, ...]
    positions: tuple[tuple[int, ...], ...] = ()
    error: Callable[[int], Exception] | None = None


def copy_nest(destination: Operand, source: Operand) -> LoopNest:
    """Copy `source`, broadcast and converted, in the order of `destination`'s memory."""
    order = sorted(range(len(destination.shape)), key=lambda dim: -destination.strides[dim])
    operands = source.expand(destination.shape).permute(order), destination.permute(order)
    body = Load(0), Convert(0, destination.dtype), Store(1, 1)
    return LoopNest(body, operands[1].shape, (False,) * len(order), operands)
