"""From a launch to a loaded kernel: tracing, NVRTC, and the caches in memory and on disk.

A kernel's one parameter is its words, and then some spare ones. Those hold short tables and the values of the CPU's 0-d
tensors, so that a launch copies nothing else. The word for either is then a small offset, and not an address.
"""

from __future__ import annotations

import hashlib
import importlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from fluvial.backends.cuda import runtime
from fluvial.backends.cuda.render import SYMBOL, render
from fluvial.backends.llvm import disk_cache
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.code import Type
from fluvial.ir.kernel import FIRST_ARGUMENT, argument_types, flatten, trace_function
from fluvial.ir.steps import Argument, GridLaunch, Operand, Table

_TABLE_WORDS, _MOST_BYTES = 64, 32764
# The language contracts nothing but `fma`, so that results are those of the CPU.
_OPTIONS = "--std=c++17", "--fmad=false", "--disable-warnings"
_loaded: dict[Any, int] = {}  # by launch
_lock = threading.Lock()


def word_count(launch: GridLaunch, on_host: Sequence[bool]) -> int:
    """`on_host` tells for each argument whether it is an operand in the CPU's memory."""
    has_tables = any(type(arg) is Table for arg in flatten(launch.args))
    return FIRST_ARGUMENT + len(on_host) + sum(on_host) + _TABLE_WORDS * has_tables


def source_of(launch: GridLaunch, on_host: Sequence[bool]) -> str:
    def entry(words: kl.Pointer, _block: kl.Value, _unused: kl.Pointer) -> None:
        def decoded(arg: Argument, numbers: Iterator[int]) -> Any:
            if isinstance(arg, list):
                return [decoded(part, numbers) for part in arg]
            word = words[FIRST_ARGUMENT + (number := next(numbers))]
            if on_host[number] or isinstance(arg, Table):
                word = kl.select(word < _MOST_BYTES, words.address() + word, word)
            if isinstance(arg, Operand | Table):
                return kl.Pointer.at(word, getattr(arg, "dtype", dtypes.int64))
            return word.bitcast(dtypes.float64) if isinstance(arg, float) else word

        launch.kernel(*decoded(list(launch.args), iter(range(len(on_host)))), **dict(launch.constants))

    pointer = Type(dtypes.int64, is_pointer=True)
    function = trace_function(entry, [pointer, Type(dtypes.int64), pointer], name=launch.kernel.__name__)
    return render(function, word_count(launch, on_host))


def compiled(source: str, architecture: str) -> bytes:
    """It needs no GPU."""
    nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
    options = (f"--gpu-architecture={architecture}", *_OPTIONS)
    key = hashlib.sha256(repr((source, options, nvrtc.getVersion())).encode()).hexdigest()
    if (code := disk_cache.read(key)) is None:
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            code = nvrtc.getCUBIN(program)
        except RuntimeError as fault:
            raise RuntimeError(f"NVRTC refused a kernel for {architecture}: {nvrtc.getProgramLog(program)}") from fault
        finally:
            nvrtc.destroyProgram(program)
        disk_cache.write(key, code)
    return code


def function_for(launch: GridLaunch, on_host: tuple[bool, ...]) -> int:
    """The driver's handle."""
    key = launch.kernel, argument_types(launch.args), launch.constants, on_host
    with _lock:
        if key not in _loaded:
            if (source := source_of(launch, on_host)) not in runtime.kernels:
                runtime.current_stream()
                driver = runtime.cupy().cuda.driver
                module = driver.moduleLoadData(compiled(source, runtime.architecture()))
                runtime.kernels[source] = driver.moduleGetFunction(module, SYMBOL)
            _loaded[key] = runtime.kernels[source]
        return _loaded[key]
