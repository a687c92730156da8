"""Attention, whose kernels never hold the matrix of scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluvial.backends.cpu import CpuBackend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.creation import indices_along
from fluvial.primitives.joining import labels_except
from fluvial.primitives.logic import choose
from fluvial.primitives.reductions import sum_over
from fluvial.primitives.transcendental import exp


def _nested_like(like: Meta, shape: Sequence[int]) -> Meta:
    """If heads nest inside positions in `like`, they do in the result, so that joining them afterwards is a view."""
    order = list(range(len(shape)))
    if len(shape) >= 4 and like.strides[-3] < like.strides[-2] and like.strides[-1] == 1:
        order[-3:-1] = order[-2], order[-3]
    return like.fresh(shape, order=order)


def scores(q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    result = q @ k.mT * scale
    if causal:
        result = choose(indices_along(result, -1) <= indices_along(result, -2), result, -math.inf)
    return result if mask is None else result + mask


class _SplitByBatch(Primitive):
    def labels(self, call: Call) -> Labels:
        return labels_except(call, -2, -1)


class Attention(_SplitByBatch):
    """`softmax(scores) @ v`, and each row's log-sum-exp. All operands have one batch shape; the mask is optional."""

    result_names = ("out", "logsumexp")
    fills_missing_gradients = False

    def infer(self, q: Meta, k: Meta, v: Meta, mask: Meta | None = None, *, causal: bool, scale: float) -> Any:
        rows = q.shape[:-1]
        return _nested_like(q, (*rows, v.shape[-1])), q.fresh((*rows, 1), dtypes.widened(q.dtype))

    def lower(self, backend: CpuBackend, out: Operand, totals: Operand, *inputs: Operand, **named: Any) -> list[Step]:
        q, k, v, mask = (*inputs, None)[:4]
        return backend.attention(out, _per_row(totals), q, k, v, mask, named["causal"], named["scale"])

    def vjp(
        self,
        grad: Sequence[Tensor | None],
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        out: Tensor,
        logsumexp: Tensor,
        call: Call,
        needs: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        of_out, of_logsumexp = grad
        of_out = out * 0 if of_out is None else of_out
        masks = () if mask is None else (mask,)
        if of_logsumexp is None and not any(needs[3:]):
            return *attention_grad(of_out, q, k, v, out, logsumexp, *masks, attributes=call.attributes), None
        return _gradients(of_out, of_logsumexp, q, k, v, mask, out, logsumexp, **call.named)


def _per_row(totals: Operand) -> Operand:
    return totals.view(totals.shape[:-1], totals.strides[:-1])


def _gradients(
    grad: Tensor,
    of_logsumexp: Tensor | None,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    out: Tensor,
    logsumexp: Tensor,
    causal: bool,
    scale: float,
) -> tuple[Tensor, ...]:
    """The gradients of q, k, v and the scores, in ops that can be differentiated again."""
    # A fully masked row has no finite log-sum-exp, and weights of 0.
    shift = choose(abs(logsumexp) == math.inf, 0, logsumexp)
    weights = exp(scores(q, k, mask, causal, scale) - shift)
    if mask is not None:  # under a huge mask, the log-sum-exp has lost the logarithm of the sum
        total = sum_over(weights, (-1,), keepdim=True)
        weights = weights / choose(total == 0, 1, total)
    weights = weights.to(q.dtype)
    baseline = sum_over(grad * out, (-1,), keepdim=True)
    if of_logsumexp is not None:
        baseline = baseline - of_logsumexp.to(q.dtype)
    of_scores = weights * (grad @ v.mT - baseline)
    return of_scores @ k * scale, of_scores.mT @ q * scale, weights.mT @ grad, of_scores


class AttentionGrad(_SplitByBatch):
    result_names = ("of_q", "of_k", "of_v")

    def infer(self, grad: Meta, q: Meta, k: Meta, v: Meta, *saved: Meta, causal: bool, scale: float) -> Any:
        return tuple(_nested_like(x, x.shape) for x in (q, k, v))

    def lower(self, backend: CpuBackend, *arrays: Operand, causal: bool, scale: float) -> list[Step]:
        *gradients_and_inputs, out, totals = arrays[:9]
        mask = arrays[9] if len(arrays) > 9 else None
        return backend.attention_grad(*gradients_and_inputs, mask, out, _per_row(totals), causal, scale)

    def decompose(
        self, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, logsumexp: Tensor, *mask: Tensor, **named: Any
    ) -> tuple[Tensor, ...]:
        return _gradients(grad, None, q, k, v, mask[0] if mask else None, out, logsumexp, **named)[:3]


attention, attention_grad = Attention(), AttentionGrad()
