"""Recurrences over a trellis, in NumPy."""

from __future__ import annotations

import numpy as np

from fluvial.ir.steps import HostCall, Operand, Step


def _moved(row: np.ndarray, move: int, fill: float) -> np.ndarray:
    """For each state, the element of `row` that is `move` states before it."""
    sources = np.arange(row.shape[-1]) - move
    return np.where((sources >= 0) & (sources < row.shape[-1]), np.roll(row, move, -1), fill)


def path_sums(out: Operand, scores: Operand, leaps: Operand) -> list[Step]:
    def compute(out: np.ndarray, scores: np.ndarray, leaps: np.ndarray) -> None:
        out[...] = scores
        out[..., :1, 2:] = -np.inf
        for time in range(1, out.shape[-2]):
            stay, step, leap = (_moved(out[..., time - 1, :], move, -np.inf) for move in range(3))
            out[..., time, :] += np.logaddexp(np.logaddexp(stay, step), leap + leaps[..., 0, :])

    return [HostCall(compute, (out, scores, leaps))]


def path_flow(out: Operand, terms: Operand, stay: Operand, step: Operand, leap: Operand, reverse: bool) -> list[Step]:
    def compute(out: np.ndarray, terms: np.ndarray, *shares: np.ndarray) -> None:
        out[...] = terms
        for time in range(1, out.shape[-2])[:: -1 if reverse else 1]:
            for move, share in enumerate(shares):
                if reverse:
                    out[..., time - 1, :] += _moved(share[..., time, :] * out[..., time, :], -move, 0)
                else:
                    out[..., time, :] += share[..., time, :] * _moved(out[..., time - 1, :], move, 0)

    return [HostCall(compute, (out, terms, stay, step, leap))]
