"""The kernel language under one name: `from fluvial.ir import language as kl`."""

from fluvial.ir.control import call, leave, loop, otherwise, pause, repeat, when
from fluvial.ir.kernel import kernel, require, scratch, task
from fluvial.ir.memory import Pointer, Variable, local
from fluvial.ir.values import (
    Number,
    Value,
    any_lane,
    ceil,
    constant,
    copysign,
    first_lanes,
    floor,
    fma,
    fold_lanes,
    maximum,
    minimum,
    opaque,
    rint,
    select,
    shuffle,
    sqrt,
    trunc,
)

__all__ = [
    "Number", "Pointer", "Value", "Variable", "any_lane", "call", "ceil", "constant", "copysign", "first_lanes",
    "floor", "fma", "fold_lanes", "kernel", "leave", "local", "loop", "maximum", "minimum", "opaque", "otherwise",
    "pause", "repeat", "require", "rint", "scratch", "select", "shuffle", "sqrt", "task", "trunc", "when",
]  # fmt: skip
