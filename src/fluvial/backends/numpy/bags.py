"""Sums of bags of rows, in NumPy."""

from __future__ import annotations

import numpy as np

from fluvial.ir.steps import HostCall, Operand, Step


def add_rows(out: Operand, table: Operand, rows: Operand, bags: Operand, factors: Operand) -> list[Step]:
    def compute(out: np.ndarray, table: np.ndarray, rows: np.ndarray, bags: np.ndarray, factors: np.ndarray) -> None:
        entries = np.nonzero((rows >= 0) & (rows < table.shape[-2]) & (bags >= 0) & (bags < out.shape[-2]))
        batch = entries[:-1]
        out[...] = 0
        np.add.at(
            out, (*batch, bags[entries]), factors[entries][:, None] * table[*batch, rows[entries]].astype(out.dtype)
        )

    return [HostCall(compute, (out, table, rows, bags, factors))]
