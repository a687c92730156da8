"""Matrix products in NumPy, for every dtype."""

from __future__ import annotations

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.steps import HostCall, Operand, Step


def matmul(out: Operand, a: Operand, b: Operand, bias: Operand | None) -> list[Step]:
    """`out = a @ b + bias`."""
    wide = dtypes.widened(out.dtype)._numpy

    def compute(out: np.ndarray, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> None:
        product = np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False))
        out[...] = product if bias is None else product + bias.astype(wide, copy=False)

    return [HostCall(compute, (out, a, b) if bias is None else (out, a, b, bias))]
