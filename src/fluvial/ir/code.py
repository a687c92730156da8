"""The tree of instructions that tracing a kernel produces, and that renderers read."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fluvial.ir.dtypes import dtype


class Type(NamedTuple):
    element: dtype
    lanes: int = 1
    is_pointer: bool = False


class Register(NamedTuple):
    """The result of one instruction."""

    number: int
    type: Type


@dataclass(slots=True)
class Instruction:
    op: str
    result: Register | None
    args: tuple[Register, ...]
    detail: Any = None
    blocks: list[list[Instruction]] = field(default_factory=list)


@dataclass
class Function:
    name: str
    params: list[Register] = field(default_factory=list)
    returns: Type | None = None
    body: list[Instruction] = field(default_factory=list)


class Tracer:
    """Collects the instructions of one function while its Python definition runs."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.block = function.body
        self.registers = 0

    def register(self, type: Type) -> Register:
        self.registers += 1
        return Register(self.registers, type)

    @contextlib.contextmanager
    def inside(self, instruction: Instruction) -> Iterator[None]:
        """Send instructions to a new block of `instruction`."""
        outer, self.block = self.block, []
        instruction.blocks.append(self.block)
        yield
        self.block = outer


_active = threading.local()


def tracer() -> Tracer:
    return _active.tracer


@contextlib.contextmanager
def tracing(function: Function) -> Iterator[Tracer]:
    outer = getattr(_active, "tracer", None)
    _active.tracer = Tracer(function)
    try:
        yield _active.tracer
    finally:
        _active.tracer = outer


def compute(op: str, type: Type, *args: Register, detail: Any = None) -> Register:
    """Append an instruction that has a result."""
    result = tracer().register(type)
    tracer().block.append(Instruction(op, result, args, detail))
    return result


def perform(op: str, *args: Register, detail: Any = None) -> Instruction:
    """Append an instruction that has only an effect."""
    instruction = Instruction(op, None, args, detail)
    tracer().block.append(instruction)
    return instruction
