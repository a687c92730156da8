"""Attention and its gradients. Without cuDNN, the whole matrix of scores is in memory while the op runs."""

from __future__ import annotations

from typing import Any

from fluvial.backends.cuda import cudnn
from fluvial.backends.cuda.cublas import transposed
from fluvial.ir import dtypes, grid
from fluvial.ir.steps import Operand, Step
from fluvial.kernels.gpu import attention as nests


def _matrix_of_scores(q: Operand, k: Operand, wide: bool) -> Operand:
    return grid.temporary(dtypes.widened(q.dtype) if wide else q.dtype, (*q.shape[:-1], k.shape[-2]))


def forward(
    backend: Any,
    out: Operand,
    logsumexp: Operand,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None,
    causal: bool,
    scale: float,
    draws: Operand | None = None,
    rate: float = 0.0,
) -> list[Step]:
    if mask is draws is None and (steps := cudnn.attention(backend, out, logsumexp, q, k, v, causal, scale)):
        return steps
    scores, weights = _matrix_of_scores(q, k, True), _matrix_of_scores(q, k, False)
    steps = backend.matmul(scores, q, transposed(k), None, scale)
    steps += backend.loops(nests.weights_nest(weights, logsumexp, scores, mask, causal, draws, rate))
    return steps + backend.matmul(out, weights, v, None)


def backward(
    backend: Any,
    dq: Operand,
    dk: Operand,
    dv: Operand,
    grad: Operand,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None,
    out: Operand,
    logsumexp: Operand,
    causal: bool,
    scale: float,
    draws: Operand | None = None,
    rate: float = 0.0,
) -> list[Step]:
    saved = q, k, v, out, grad, logsumexp
    if mask is draws is None and (steps := cudnn.attention_grad(backend, (dq, dk, dv), saved, causal, scale)):
        return steps
    weights, of_scores, scores, of_weights = (_matrix_of_scores(q, k, wide) for wide in (False, False, True, True))
    baseline = grid.temporary(scores.dtype, logsumexp.shape)
    steps = backend.matmul(scores, q, transposed(k), None, scale) + backend.matmul(
        of_weights, grad, transposed(v), None
    )
    steps += backend.loops(nests.baseline_nest(baseline, grad, out))
    given = scores, of_weights, logsumexp, baseline, mask, causal, draws, rate
    steps += backend.loops(nests.gradients_nest(weights, of_scores, *given))
    steps += backend.matmul(dq, of_scores, k, None, scale) + backend.matmul(dk, transposed(of_scores), q, None, scale)
    return steps + backend.matmul(dv, transposed(weights), grad, None)
