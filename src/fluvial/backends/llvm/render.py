"""Renders the kernel language as LLVM IR."""

from __future__ import annotations

import struct

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.code import Function, Instruction, Register, Type

_FLOATS = {dtypes.float16: "half", dtypes.float32: "float", dtypes.float64: "double"}
# Instructions for floats, signed integers and unsigned integers.
_ARITHMETIC = {
    "add": ("fadd", "add", "add"),
    "advance": ("", "add nsw", ""),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
}
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd", "rint": "roundeven"} | {
    name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")
}
_FLOAT, _SIGNED, _UNSIGNED = range(3)


def _family(type: Type) -> int:
    return _FLOAT if type.element in _FLOATS else _SIGNED if type.element.is_signed else _UNSIGNED


def _bits(element: dtypes.dtype) -> int:
    return 1 if element is dtypes.bool else 8 * element.itemsize


def _scalar(element: dtypes.dtype) -> str:
    return _FLOATS.get(element) or f"i{_bits(element)}"


def _type(type: Type) -> str:
    if type.is_pointer:
        return "ptr"
    return _scalar(type.element) if type.lanes == 1 else f"<{type.lanes} x {_scalar(type.element)}>"


def _suffix(type: Type) -> str:
    """How an overloaded intrinsic's name spells a type."""
    scalar = f"{'f' if type.element in _FLOATS else 'i'}{_bits(type.element)}"
    return scalar if type.lanes == 1 else f"v{type.lanes}{scalar}"


def _literal(value: float, element: dtypes.dtype) -> str:
    if element in _FLOATS:
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(element._numpy.type(value))).hex()
    if element is dtypes.bool:
        return "true" if value else "false"
    half = 1 << (_bits(element) - 1)
    return str((int(value) + half) % (2 * half) - half)


def render(function: Function, symbol: str, triple: str, attributes: str = "") -> str:
    """A module that defines `function` under the name `symbol`."""
    return _Renderer(triple).module(function, symbol, attributes)


class _Renderer:
    """Each instruction `op` has a method `_op`, which returns the right-hand side of its last line, if it has one."""

    def __init__(self, triple: str) -> None:
        self.triple = triple
        self.declarations: dict[str, str] = {}
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.literals: dict[int, str] = {}
        self.names = 0

    def module(self, function: Function, symbol: str, attributes: str) -> str:
        self.block(function.body)
        returns = _type(function.returns) if function.returns else "void"
        params = ", ".join(map(self.typed, function.params))
        header = f"define {returns} @{symbol}({params}) nounwind {attributes} {{"
        last = "unreachable" if function.returns else "ret void"
        lines = [f'target triple = "{self.triple}"', *self.declarations.values(), header, *self.allocations]
        return "\n".join([*lines, *self.lines, last, "}"])

    def block(self, instructions: list[Instruction]) -> None:
        for instruction in instructions:
            op, result = instruction.op, instruction.result
            method = "_arithmetic" if op in _ARITHMETIC else "_intrinsic" if op in _INTRINSICS else f"_{op}"
            line = getattr(self, method)(instruction, result.type if result else None, *instruction.args)
            if line:
                self.lines.append(f"{self.name(result)} = {line}" if result else line)

    def name(self, register: Register) -> str:
        return self.literals.get(register.number) or f"%r{register.number}"

    def typed(self, register: Register) -> str:
        return f"{_type(register.type)} {self.name(register)}"

    def fresh(self) -> str:
        self.names += 1
        return f"t{self.names}"

    def let(self, expression: str) -> str:
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {expression}")
        return name

    def invoke(self, returns: str, function: str, *args: str) -> str:
        types = (arg[: arg.index(">") + 1] if arg[0] == "<" else arg.split()[0] for arg in args)
        self.declarations.setdefault(function, f"declare {returns} @{function}({', '.join(types)})")
        return f"call {returns} @{function}({', '.join(args)})"

    # Values

    def _constant(self, at: Instruction, type: Type) -> None:
        assert at.result
        literals = [_literal(value, type.element) for value in at.detail]
        lanes = ", ".join(f"{_scalar(type.element)} {literal}" for literal in literals)
        self.literals[at.result.number] = literals[0] if type.lanes == 1 else f"<{lanes}>"

    def _arithmetic(self, at: Instruction, type: Type, a: Register, b: Register) -> str:
        return f"{_ARITHMETIC[at.op][_family(type)]} {self.typed(a)}, {self.name(b)}"

    def _intrinsic(self, at: Instruction, type: Type, *args: Register) -> str:
        return self.invoke(_type(type), f"llvm.{_INTRINSICS[at.op]}.{_suffix(type)}", *map(self.typed, args))

    def _neg(self, at: Instruction, type: Type, x: Register) -> str:
        return f"fneg {self.typed(x)}"

    def _compare(self, at: Instruction, type: Type, a: Register, b: Register) -> str:
        if _family(a.type) == _FLOAT:
            test = "fcmp une" if at.detail == "ne" else f"fcmp o{at.detail}"
        else:
            sign = "" if at.detail in ("eq", "ne") else "s" if _family(a.type) == _SIGNED else "u"
            test = f"icmp {sign}{at.detail}"
        return f"{test} {self.typed(a)}, {self.name(b)}"

    def _select(self, at: Instruction, type: Type, *args: Register) -> str:
        return "select " + ", ".join(map(self.typed, args))

    def _convert(self, at: Instruction, type: Type, x: Register) -> str:
        source, growth = _family(x.type), _bits(type.element) - _bits(x.type.element)
        if _family(type) == _FLOAT:
            how = ("fpext" if growth > 0 else "fptrunc", "sitofp", "uitofp")[source]
        elif source == _FLOAT:
            return self._float_to_integer(type, x)
        else:
            how = "bitcast" if growth == 0 else "trunc" if growth < 0 else "sext" if source == _SIGNED else "zext"
        return f"{how} {self.typed(x)} to {_type(type)}"

    def _float_to_integer(self, type: Type, x: Register) -> str:
        # Narrow and unsigned results wrap from a wider signed one, as in PyTorch. Freezing keeps an overflow harmless.
        fits_int32 = type.element.itemsize < 4 or type.element is dtypes.int32
        wide = _type(Type(dtypes.int32 if fits_int32 else dtypes.int64, type.lanes))
        how = "fptoui" if type.element is dtypes.uint64 else "fptosi"
        frozen = f"freeze {wide} {self.let(f'{how} {self.typed(x)} to {wide}')}"
        return frozen if wide == _type(type) else f"trunc {wide} {self.let(frozen)} to {_type(type)}"

    def _bitcast(self, at: Instruction, type: Type, x: Register) -> str:
        return f"bitcast {self.typed(x)} to {_type(type)}"

    def _opaque(self, at: Instruction, type: Type, x: Register) -> str:
        return f'call {_type(type)} asm "", "=r,0"({self.typed(x)}) nounwind willreturn memory(none)'

    def _spread(self, at: Instruction, type: Type, x: Register) -> str:
        vector = _type(type)
        first = self.let(f"insertelement {vector} poison, {self.typed(x)}, i64 0")
        return f"shufflevector {vector} {first}, {vector} poison, <{type.lanes} x i32> zeroinitializer"

    def _shuffle(self, at: Instruction, type: Type, a: Register, b: Register) -> str:
        picks = ", ".join(f"i32 {pick}" for pick in at.detail)
        return f"shufflevector {self.typed(a)}, {self.typed(b)}, <{type.lanes} x i32> <{picks}>"

    def _extract(self, at: Instruction, type: Type, *args: Register) -> str:
        return "extractelement " + ", ".join(map(self.typed, args))

    def _insert(self, at: Instruction, type: Type, *args: Register) -> str:
        return "insertelement " + ", ".join(map(self.typed, args))

    def _any(self, at: Instruction, type: Type, mask: Register) -> str:
        return self.invoke("i1", f"llvm.vector.reduce.or.{_suffix(mask.type)}", self.typed(mask))

    # Memory

    def _to_pointer(self, at: Instruction, type: Type, address: Register) -> str:
        return f"inttoptr {self.typed(address)} to ptr"

    def _to_address(self, at: Instruction, type: Type, pointer: Register) -> str:
        return f"ptrtoint {self.typed(pointer)} to i64"

    def _offset(self, at: Instruction, type: Type | None, pointer: Register, offset: Register) -> str:
        return f"getelementptr i{8 * pointer.type.element.itemsize}, {self.typed(pointer)}, {self.typed(offset)}"

    def _variable(self, at: Instruction, type: Type) -> None:
        assert at.result
        self.allocations.append(f"{self.name(at.result)} = alloca {_type(at.detail)}")

    def _local(self, at: Instruction, type: Type, count: Register | None = None) -> str | None:
        assert at.result
        size = self.typed(count) if count else f"i64 {at.detail}"
        allocation = f"alloca i{8 * type.element.itemsize}, {size}, align 64"
        if count:
            return allocation
        self.allocations.append(f"{self.name(at.result)} = {allocation}")
        return None

    def _load(self, at: Instruction, type: Type, pointer: Register, mask: Register | None = None) -> str:
        if mask is None:
            return f"load {_type(type)}, {self.typed(pointer)}, align 1"
        return self._masked_read("load", "p0", type, self.typed(pointer), mask)

    def _store(self, at: Instruction, _: None, value: Register, pointer: Register, mask: Register | None = None) -> str:
        if mask is None:
            return f"store {self.typed(value)}, {self.typed(pointer)}, align 1"
        return self._masked_write("store", "p0", value, self.typed(pointer), mask)

    def _gather(self, at: Instruction, type: Type, base: Register, offsets: Register, *mask: Register) -> str:
        return self._masked_read("gather", f"v{type.lanes}p0", type, self._addresses(at, base, offsets), *mask)

    def _scatter(
        self, at: Instruction, _: None, value: Register, base: Register, offsets: Register, *mask: Register
    ) -> str:
        return self._masked_write("scatter", f"v{value.type.lanes}p0", value, self._addresses(at, base, offsets), *mask)

    def _addresses(self, at: Instruction, base: Register, offsets: Register) -> str:
        return f"<{offsets.type.lanes} x ptr> {self.let(self._offset(at, None, base, offsets))}"

    def _mask(self, mask: Register | None, lanes: int) -> str:
        if lanes == 1:
            raise TypeError("masks, gathers and scatters need a vector: use `when` and indexing for scalars")
        return self.typed(mask) if mask else f"<{lanes} x i1> splat (i1 true)"

    def _masked_read(self, op: str, suffix: str, type: Type, where: str, mask: Register | None = None) -> str:
        args = where, "i32 1", self._mask(mask, type.lanes), f"{_type(type)} zeroinitializer"
        return self.invoke(_type(type), f"llvm.masked.{op}.{_suffix(type)}.{suffix}", *args)

    def _masked_write(self, op: str, suffix: str, value: Register, where: str, mask: Register | None = None) -> str:
        args = self.typed(value), where, "i32 1", self._mask(mask, value.type.lanes)
        return self.invoke("void", f"llvm.masked.{op}.{_suffix(value.type)}.{suffix}", *args)

    def _prefetch(self, at: Instruction, _: None, pointer: Register) -> str:
        return self.invoke("void", "llvm.prefetch.p0", self.typed(pointer), "i32 0", "i32 3", "i32 1")

    def _atomic_load(self, at: Instruction, type: Type, pointer: Register) -> str:
        return f"load atomic {_type(type)}, {self.typed(pointer)} seq_cst, align {type.element.itemsize}"

    def _atomic_store(self, at: Instruction, _: None, value: Register, pointer: Register) -> str:
        return f"store atomic {self.typed(value)}, {self.typed(pointer)} seq_cst, align {value.type.element.itemsize}"

    def _atomic_add(self, at: Instruction, type: Type, pointer: Register, value: Register) -> str:
        return f"atomicrmw add {self.typed(pointer)}, {self.typed(value)} seq_cst"

    def _compare_and_swap(self, at: Instruction, type: Type, *args: Register) -> str:
        outcome = self.let(f"cmpxchg {', '.join(map(self.typed, args))} seq_cst seq_cst")
        return f"extractvalue {{{_type(args[1].type)}, i1}} {outcome}, 1"

    # Control

    def _if(self, at: Instruction, _: None, condition: Register) -> str:
        labels, end = [self.fresh(), self.fresh()], self.fresh()
        self.lines.append(f"br {self.typed(condition)}, label %{labels[0]}, label %{labels[1]}")
        for label, block in zip(labels, [*at.blocks, []]):
            self.lines.append(f"{label}:")
            self.block(block)
            self.lines.append(f"br label %{end}")
        return f"{end}:"

    def _while(self, at: Instruction, _: None, condition: Register) -> str:
        test, body, end = self.fresh(), self.fresh(), self.fresh()
        self.lines += [f"br label %{test}", f"{test}:"]
        self.block(at.blocks[0])
        self.lines += [f"br {self.typed(condition)}, label %{body}, label %{end}", f"{body}:"]
        self.block(at.blocks[1])
        self.lines.append(f"br label %{test}")
        return f"{end}:"

    def _return(self, at: Instruction, _: None, result: Register | None = None) -> str:
        self.lines.append(f"ret {self.typed(result) if result else 'void'}")
        return f"{self.fresh()}:"

    def _call(self, at: Instruction, type: Type, *args: Register) -> str:
        if at.detail:
            return self.invoke(_type(type), at.detail, *map(self.typed, args))
        return f"call {_type(type)} {self.name(args[0])}({', '.join(map(self.typed, args[1:]))})"

    def _pause(self, at: Instruction, _: None) -> str:
        if self.triple.startswith("x86"):
            return self.invoke("void", "llvm.x86.sse2.pause")
        return self.invoke("void", "llvm.aarch64.hint", "i32 1")
