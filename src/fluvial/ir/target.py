"""What a kernel may know about the processor it is generated for."""

from __future__ import annotations

from typing import NamedTuple

from fluvial.ir.dtypes import dtype as DType


class Target(NamedTuple):
    vector_bytes: int
    vector_registers: int
    converts_float16: bool
    cores: int = 64  # they may decide how work is cut into tasks, but neither the code nor the order of any sum

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


AVX512 = Target(64, 32, True)
AVX2 = Target(32, 16, True)
SSE = Target(16, 16, False)
NEON = Target(16, 32, True)
