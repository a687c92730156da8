"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

import llvmlite.binding as llvm

from fluvial.backends.resources import usable_cores
from fluvial.ir import target
from fluvial.ir.target import Target


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    target: Target
    instruction_set: str = ""


# Each x86 level: the features it needs, and LLVM's name for a processor that has just those.
_X86_LEVELS = {
    "avx512": (("avx512f", "avx512bw", "avx512dq", "avx512vl"), "x86-64-v4", target.AVX512),
    "avx2": (("avx2", "fma", "f16c"), "x86-64-v3", target.AVX2),
    "sse": ((), "x86-64-v2", target.SSE),
}


@functools.cache
def host() -> Processor:
    """This machine's processor. `FLUVIAL_ISA` limits an x86 one to an older instruction set."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    limit = os.environ.get("FLUVIAL_ISA")
    levels = _X86_LEVELS if triple.startswith("x86") else {"neon": ((), "generic", target.NEON)}
    usable = [name for name, (needed, _, _) in levels.items() if all(map(features.get, needed))]
    if limit and limit not in usable:
        raise RuntimeError(f"FLUVIAL_ISA is {limit!r}, but this processor runs {usable}. Name one, or unset it.")
    _, name, chosen = levels[level := limit or usable[0]]
    name, flags = (name, "") if limit else (llvm.get_host_cpu_name(), features.flatten())
    return Processor(triple, name, flags, chosen._replace(cores=usable_cores()), level)
