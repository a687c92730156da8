"""Scans in NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.kernels.scans import Scanner


def scan(scanner: Scanner, out: Operand, sources: Sequence[Operand], dim: int, reverse: bool) -> list[Step]:
    def run(*arrays: np.ndarray) -> None:
        wide = np.promote_types(arrays[0].dtype, np.float64) if arrays[0].dtype.kind in "fc" else arrays[0].dtype
        result, *given = (np.moveaxis(np.flip(array, dim) if reverse else array, dim, 0) for array in arrays)
        result[...] = scanner.reference(*(array.astype(wide) for array in given))

    return [HostCall(run, (out, *sources))] if out.numel else []
