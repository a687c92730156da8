"""Attention and its gradients in NumPy, with the whole matrix of scores in memory."""

from __future__ import annotations

import numpy as np

from fluvial.backends.numpy.philox import random_word
from fluvial.ir import dtypes
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.kernels.attention.dropout import kept_factor, threshold


def attention(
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
    """`out = softmax(scale * q @ k.T + mask) @ v`. A query that sees no key gets zeros, and a `logsumexp` of -inf."""

    def compute(out: np.ndarray, logsumexp: np.ndarray, drawn: np.ndarray, *inputs: np.ndarray) -> None:
        q, k, v, *masks = map(_widened, inputs)
        scores = _scores(q, k, masks, causal, scale)
        largest = scores.max(-1, keepdims=True, initial=-np.inf)
        weights = _exp_above(scores, largest)
        total = weights.sum(-1, keepdims=True)
        out[...] = (weights * _dropout_factors(weights, drawn, rate)) @ v / np.where(total == 0, 1, total)
        logsumexp[...] = (largest + np.log(total))[..., 0]

    return [HostCall(compute, (out, logsumexp, draws or q, q, k, v, *([mask] if mask else [])))]


def attention_grad(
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
    """The gradients of `attention`'s `out` with respect to `q`, `k` and `v`."""

    def compute(dq: np.ndarray, dk: np.ndarray, dv: np.ndarray, drawn: np.ndarray, *inputs: np.ndarray) -> None:
        grad, q, k, v, out, logsumexp, *masks = map(_widened, inputs)
        weights = _exp_above(_scores(q, k, masks, causal, scale), logsumexp[..., None])
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1)  # under a huge mask, `logsumexp` has lost the count
        factors = _dropout_factors(weights, drawn, rate)
        dscores = scale * weights * (grad @ v.mT * factors - (grad * out).sum(-1, keepdims=True))
        dq[...], dk[...], dv[...] = dscores @ k, dscores.mT @ q, (weights * factors).mT @ grad

    return [HostCall(compute, (dq, dk, dv, draws or q, grad, q, k, v, out, logsumexp, *([mask] if mask else [])))]


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(dtypes.widened(dtypes.of_numpy(array.dtype))._numpy, copy=False)


def _scores(q: np.ndarray, k: np.ndarray, masks: list[np.ndarray], causal: bool, scale: float) -> np.ndarray:
    scores = sum(masks, q @ k.mT * scale)
    return np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf) if causal else scores


def _dropout_factors(weights: np.ndarray, draws: np.ndarray, rate: float) -> np.ndarray:
    if not rate:
        return np.ones((), weights.dtype)
    seed, stream, origin = np.split(draws, 3, -1)
    queries, keys = weights.shape[-2:]
    words = random_word(seed, stream, origin + np.arange(queries * keys).reshape(queries, keys))
    return ((words >> 8 >= threshold(rate)) * kept_factor(rate)).astype(weights.dtype)


def _exp_above(scores: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """With every key masked, this gives zeros, not NaN."""
    return np.exp(scores - np.where(shift == -np.inf, 0, shift))
