"""From traced functions to addresses of machine code in this process."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from fluvial.backends.llvm import disk_cache, recipes
from fluvial.backends.llvm.processor import Processor, host
from fluvial.backends.llvm.render import render
from fluvial.backends.locks import Lock
from fluvial.ir.code import Function
from fluvial.ir.kernel import argument_types, trace_kernel
from fluvial.ir.steps import Launch

_PLACEHOLDER = "fluvial.entry"
# Without these, LLVM splits 512-bit vectors in two on Intel processors.
_ATTRIBUTES = '"prefer-vector-width"="512" "min-legal-vector-width"="512"'
# Kernels vectorise and unroll themselves, and the code generator hoists and merges what is left. LLVM's usual pipeline
# doubles the time to compile, for no faster code.
_PASSES = "sroa", "simplify_cfg", "loop_rotate"

_locked = Lock()
_kernels: dict[Hashable, int] = {}
_symbols: dict[str, int] = {}


def kernel_count() -> int:
    return len(set(_kernels.values()))


def kernel_address(launch: Launch) -> int:
    key = launch.kernel, argument_types(launch.args), launch.constants
    address = _kernels.get(key)
    if address is None:
        address = _kernels[key] = _found_or_made(key, lambda: trace_kernel(launch))
    return address


def _toolchain() -> tuple[Any, ...]:
    processor = host()
    return _PASSES, processor.triple, processor.name, processor.features, llvmlite.__version__


def _found_or_made(recipe: Hashable, trace: Callable[[], Function]) -> int:
    """The disk cache has object code by the hash of its source, and that hash by the name of a recipe for it."""
    name = recipes.name_of((recipe, _toolchain()))
    known = name and disk_cache.read(name)
    if known and _is_loaded(known.decode()):
        return _symbols[known.decode()]
    symbol = _loaded_symbol(trace())
    if name:
        disk_cache.write(name, symbol.encode())
    return _symbols[symbol]


def load(function: Function) -> int:
    return _symbols[_loaded_symbol(function)]


def _loaded_symbol(function: Function) -> str:
    processor = host()
    source = render(function, _PLACEHOLDER, processor.triple, _ATTRIBUTES)
    symbol = f"{function.name}_{hashlib.sha256(repr((source, _toolchain())).encode()).hexdigest()[:32]}"
    _load_or_compile(symbol, source.replace(_PLACEHOLDER, symbol), processor)
    return symbol


@_locked
def _load_or_compile(symbol: str, source: str, processor: Processor) -> None:
    if not _is_loaded(symbol):
        code = _machine(processor).emit_object(optimized(source, processor))
        disk_cache.write(symbol, code)
        _add_object(symbol, code)


@_locked
def _is_loaded(symbol: str) -> bool:
    """After trying the disk cache."""
    if symbol not in _symbols and (code := disk_cache.read(symbol)) is not None:
        _add_object(symbol, code)
    return symbol in _symbols


def _add_object(symbol: str, code: bytes) -> None:
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    _symbols[symbol] = _engine().get_function_address(symbol)


@_locked
def assembly(function: Function, processor: Processor) -> str:
    """The code of `function` as text, for any processor."""
    source = render(function, function.name, processor.triple, _ATTRIBUTES)
    return _machine(processor).emit_assembly(optimized(source, processor))


@_locked
def optimized_text(function: Function, processor: Processor) -> str:
    """The LLVM IR of `function`, as the code generator gets it."""
    return str(optimized(render(function, function.name, processor.triple, _ATTRIBUTES), processor))


def optimized(source: str, processor: Processor) -> llvm.ModuleRef:
    machine = _machine(processor)
    module = llvm.parse_assembly(source)
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module


def _new_machine(processor: Processor) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(processor.triple)
    # A kernel's sections may be mapped far apart, so it cannot use short relocations.
    reloc = "static" if processor.triple.startswith("x86") else "default"
    return target.create_target_machine(processor.name, processor.features, opt=2, reloc=reloc, jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    # The engine takes ownership of its machine, so it cannot share the cached one.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))
    # Never freed: pool threads may be running its code while Python exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine
