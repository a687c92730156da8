"""Renders the kernel language as CUDA C. It needs no headers. Pointers are `char*`, and 16-bit floats their bits."""

from __future__ import annotations

import math
import struct

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.code import Function, Instruction, Register, Type
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.grid import THREADS

SYMBOL = "kernel"
_PRELUDE = """\
typedef long long i64;
typedef unsigned long long u64;
template <class To, class From> __device__ inline To bits(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
__device__ inline float from_half(unsigned short x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
__device__ inline unsigned short to_half(float x) { unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
"""  # noqa: E501
_TYPES = {
    dtypes.bool: "bool", dtypes.int8: "signed char", dtypes.int16: "short", dtypes.int32: "int", dtypes.int64: "i64",
    dtypes.uint8: "unsigned char", dtypes.uint16: "unsigned short", dtypes.uint32: "unsigned", dtypes.uint64: "u64",
    dtypes.float16: "unsigned short", dtypes.bfloat16: "unsigned short", dtypes.float32: "float",
    dtypes.float64: "double",
}  # fmt: skip
_OPERATORS = {"add": "+", "advance": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_FUNCTIONS = {"abs": "fabs"} | {name: name for name in ("fma", "rint", "sqrt", "floor", "ceil", "trunc", "copysign")}


def _type(type: Type) -> str:
    if type.lanes != 1:
        raise TypeError("a GPU's kernel has only scalars")
    return "char*" if type.is_pointer else _TYPES[type.element]


def _unsigned(element: DType) -> str:
    """In which integers wrap around."""
    return "u64" if element.itemsize == 8 else "unsigned"


def _literal(value: float, element: DType) -> str:
    if not element.is_floating_point:
        return f"({_TYPES[element]}){int(value) % 2**64}ULL" if value < 0 or value >= 2**31 else str(int(value))
    with np.errstate(over="ignore"):
        rounded = float(element._numpy.type(value))
    if math.isfinite(rounded):
        return repr(rounded) + "f" * (element is dtypes.float32)
    return f"bits<double>(0x{struct.pack('>d', rounded).hex()}ULL)"


def render(function: Function, words: int) -> str:
    """A kernel whose one parameter is so many words."""
    renderer = _Renderer()
    renderer.block(function.body)
    pointer, block, _ = (f"r{param.number}" for param in function.params)
    lines = [
        f"// {function.name}",
        f"struct Words {{ i64 word[{words}]; }};",
        f'extern "C" __global__ void __launch_bounds__({THREADS}) {SYMBOL}(const __grid_constant__ Words words) {{',
        f"char* const {pointer} = (char*)&words; const i64 {block} = blockIdx.x;",
    ]
    return _PRELUDE + "\n".join([*lines, *renderer.declarations, *renderer.lines, "}\n"])


class _Renderer:
    """Each instruction `op` has a method `_op`. It returns an expression or a statement, if it has not added lines."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self.lines: list[str] = []

    def block(self, instructions: list[Instruction]) -> None:
        for at in instructions:
            method = "_arithmetic" if at.op in _OPERATORS else "_function" if at.op in _FUNCTIONS else f"_{at.op}"
            text = getattr(self, method)(at, *(f"r{arg.number}" for arg in at.args))
            if at.result:
                self.lines.append(f"{_type(at.result.type)} const r{at.result.number} = {text};")
            elif text:
                self.lines.append(f"{text};")

    # Values

    def _constant(self, at: Instruction) -> str:
        return _literal(at.detail[0], _result(at).type.element)

    def _arithmetic(self, at: Instruction, a: str, b: str) -> str:
        element, sign = _result(at).type.element, _OPERATORS[at.op]
        if element.is_floating_point or at.op == "advance":
            return f"{a} {sign} {b}"
        if at.op == "div":
            return f"{b} ? {a} / {b} : 0"
        wrapped = f"({_unsigned(element)}){a} {sign} ({_unsigned(element)}){b}"
        return f"({wrapped}) & 1" if element is dtypes.bool else wrapped

    def _rem(self, at: Instruction, a: str, b: str) -> str:
        return f"fmod({a}, {b})" if _result(at).type.element.is_floating_point else f"{b} ? {a} % {b} : 0"

    def _shl(self, at: Instruction, a: str, b: str) -> str:
        return f"({_unsigned(_result(at).type.element)}){a} << {_shift(at, b)}"

    def _shr(self, at: Instruction, a: str, b: str) -> str:
        return f"{a} >> {_shift(at, b)}"

    def _function(self, at: Instruction, *args: str) -> str:
        return f"{_FUNCTIONS[at.op]}{'f' * (_result(at).type.element is dtypes.float32)}({', '.join(args)})"

    def _neg(self, at: Instruction, x: str) -> str:
        return f"-{x}"

    def _compare(self, at: Instruction, a: str, b: str) -> str:
        return f"{a} {_COMPARISONS[at.detail]} {b}"

    def _select(self, at: Instruction, condition: str, a: str, b: str) -> str:
        return f"{condition} ? {a} : {b}"

    def _convert(self, at: Instruction, x: str) -> str:
        source, target = at.args[0].type.element, _result(at).type.element
        if dtypes.float16 in (source, target):
            return f"from_half({x})" if source is dtypes.float16 else f"to_half({x})"
        # Narrow and unsigned results wrap from a wider signed one, as on the CPU.
        wraps = (
            source.is_floating_point and target not in (dtypes.int32, dtypes.uint64) and not target.is_floating_point
        )
        return f"({_TYPES[target]}){'(i64)' * wraps}{x}"

    def _bitcast(self, at: Instruction, x: str) -> str:
        return f"bits<{_type(_result(at).type)}>({x})"

    def _call(self, at: Instruction, *args: str) -> str:
        return f"{at.detail}({', '.join(args)})"

    # Memory

    def _to_pointer(self, at: Instruction, address: str) -> str:
        return f"(char*){address}"

    def _to_address(self, at: Instruction, pointer: str) -> str:
        return f"(i64){pointer}"

    def _offset(self, at: Instruction, pointer: str, offset: str) -> str:
        return f"{pointer} + {offset} * {at.args[0].type.element.itemsize}"

    def _declared(self, at: Instruction, where: str, count: int) -> str:
        name = f"cell{_result(at).number}"
        self.declarations.append(f"{where}{_TYPES[_result(at).type.element]} {name}[{count}];")
        return f"(char*){name}"

    def _variable(self, at: Instruction) -> str:
        return self._declared(at, "", 1)

    def _shared(self, at: Instruction) -> str:
        return self._declared(at, "__shared__ ", at.detail)

    def _load(self, at: Instruction, pointer: str) -> str:
        return f"*({_type(_result(at).type)}*){pointer}"

    def _store(self, at: Instruction, value: str, pointer: str) -> str:
        return f"*({_type(at.args[0].type)}*){pointer} = {value}"

    def _atomic_add(self, at: Instruction, pointer: str, value: str) -> str:
        kind = _type(_result(at).type).replace("i64", "u64")
        return f"atomicAdd(({kind}*){pointer}, ({kind}){value})"

    def _atomic_max(self, at: Instruction, pointer: str, value: str) -> str:
        return f"atomicMax((i64*){pointer}, {value})"

    def _compare_and_swap(self, at: Instruction, pointer: str, expected: str, new: str) -> str:
        return f"atomicCAS((u64*){pointer}, (u64){expected}, (u64){new}) == (u64){expected}"

    # Threads and control

    def _thread(self, at: Instruction) -> str:
        return "threadIdx.x"

    def _barrier(self, at: Instruction) -> str:
        return "__syncthreads()"

    def _from_lane(self, at: Instruction, value: str, lane: str) -> str:
        return f"__shfl_sync(0xffffffffu, +{value}, {lane} & 31)"

    def _if(self, at: Instruction, condition: str) -> None:
        for opening, block in zip((f"if ({condition}) {{", "} else {"), at.blocks):
            self.lines.append(opening)
            self.block(block)
        self.lines.append("}")

    def _while(self, at: Instruction, condition: str) -> None:
        # Unrolling the long code of a division would triple the time to compile, and gain nothing.
        divides = any(inner.op == "div" and not _result(inner).type.element.is_floating_point for inner in at.blocks[1])
        self.lines += ["#pragma unroll 1"] * divides + ["for (;;) {"]
        self.block(at.blocks[0])
        self.lines.append(f"if (!{condition}) break;")
        self.block(at.blocks[1])
        self.lines.append("}")


def _result(at: Instruction) -> Register:
    assert at.result
    return at.result


def _shift(at: Instruction, count: str) -> str:
    return f"({count} & {63 if _result(at).type.element.itemsize == 8 else 31})"
