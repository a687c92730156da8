"""Attention, whose kernels never hold the matrix of scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from fluvial.core.device import Backend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, Step
from fluvial.kernels.attention.dropout import kept_factor
from fluvial.primitives.creation import indices_along, positions, uniform
from fluvial.primitives.joining import labels_except
from fluvial.primitives.logic import choose
from fluvial.primitives.reductions import sum_over
from fluvial.primitives.transcendental import exp

T = TypeVar("T")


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

    def multiplications(self, call: Call) -> int:
        """Two products forward, and five for the three gradients. The third operand has a row for each key."""
        return (2 if len(call.results) < 3 else 5) * call.operands[0].numel * call.operands[2].shape[-2]


class Attention(_SplitByBatch):
    """`softmax(scores) @ v`, and each row's log-sum-exp. All operands have one batch shape; the mask is optional."""

    result_names = ("out", "logsumexp")
    fills_missing_gradients = False

    def infer(self, q: Meta, k: Meta, v: Meta, mask: Meta | None = None, *, causal: bool, scale: float) -> Any:
        return _results(q, v)

    def lower(self, backend: Backend, out: Operand, totals: Operand, *inputs: Operand, **named: Any) -> list[Step]:
        (q, k, v), mask = inputs[:3], (*inputs, None)[3]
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
        return _vjp(grad, (q, k, v, out, logsumexp), [mask], any(needs[3:]), (*call.attributes, 0.0))


class DroppedAttention(_SplitByBatch):
    """`Attention` whose weights are dropped at a `rate` above zero.

    `draws` is [..., 1, 3]: for each matrix of scores, Philox's seed, its stream, and the position of the first score.
    So a batch or a rank's piece carries its place in the random stream with it.
    """

    result_names = Attention.result_names
    fills_missing_gradients = False

    def infer(
        self,
        q: Meta,
        k: Meta,
        v: Meta,
        draws: Meta,
        mask: Meta | None = None,
        *,
        causal: bool,
        scale: float,
        rate: float,
    ) -> Any:
        return _results(q, v)

    def lower(self, backend: Backend, out: Operand, totals: Operand, *inputs: Operand, **named: Any) -> list[Step]:
        (q, k, v, draws), mask = inputs[:4], (*inputs, None)[4]
        causal, scale, rate = named.values()
        return backend.attention(out, _per_row(totals), q, k, v, mask, causal, scale, draws, rate)

    def vjp(
        self,
        grad: Sequence[Tensor | None],
        q: Tensor,
        k: Tensor,
        v: Tensor,
        draws: Tensor,
        mask: Tensor | None,
        out: Tensor,
        logsumexp: Tensor,
        call: Call,
        needs: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        *of_inputs, of_mask = _vjp(grad, (q, k, v, out, logsumexp), [draws, mask], any(needs[4:]), call.attributes)
        return *of_inputs, None, of_mask


def _results(q: Meta, v: Meta) -> tuple[Meta, Meta]:
    rows = q.shape[:-1]
    return _nested_like(q, (*rows, v.shape[-1])), q.fresh((*rows, 1), dtypes.widened(q.dtype))


def _per_row(totals: Operand) -> Operand:
    return totals.view(totals.shape[:-1], totals.strides[:-1])


def _draws_and_mask(extras: Sequence[T], rate: float) -> tuple[T | None, T | None]:
    """The operands that may be missing. The draws come first, if there is dropout."""
    draws, *masks = extras if rate else (None, *extras)
    return draws, masks[0] if masks else None


def _vjp(
    grad: Sequence[Tensor | None],
    saved: Sequence[Tensor],
    extras: Sequence[Tensor | None],
    needs_mask: bool,
    attributes: tuple[Any, ...],
) -> Sequence[Tensor | None]:
    """The gradients of q, k, v and the mask."""
    of_out, of_logsumexp = grad
    of_out = saved[3] * 0 if of_out is None else of_out
    given = [extra for extra in extras if extra is not None]
    if of_logsumexp is None and not needs_mask:
        return *attention_grad(of_out, *saved, *given, attributes=attributes), None
    return _gradients(of_out, of_logsumexp, saved, given, *attributes)


def _dropout_factors(weights: Tensor, draws: Tensor, rate: float) -> Tensor:
    seed, stream, origin = draws.split(1, -1)
    within = positions(weights, attributes=((*[0] * (weights.ndim - 2), weights.shape[-1], 1),))
    is_kept = uniform(seed, stream, within + origin, attributes=(dtypes.float32,)) >= rate
    return is_kept.to(weights.dtype) * kept_factor(rate)


def _gradients(
    grad: Tensor,
    of_logsumexp: Tensor | None,
    saved: Sequence[Tensor],
    extras: Sequence[Tensor],
    causal: bool,
    scale: float,
    rate: float,
) -> tuple[Tensor, ...]:
    """The gradients of q, k, v and the scores, in ops that can be differentiated again."""
    dtype, (draws, mask) = grad.dtype, _draws_and_mask(extras, rate)
    # The scores must round as the kernels' did, or they would not match their log-sum-exp.
    grad, q, k, v, out, logsumexp = (x.to(dtypes.widened(dtype)) for x in (grad, *saved))
    # A fully masked row has no finite log-sum-exp, and weights of 0.
    shift = choose(abs(logsumexp) == math.inf, 0, logsumexp)
    weights = exp(scores(q, k, mask, causal, scale) - shift)
    if mask is not None:  # under a huge mask, the log-sum-exp has lost the logarithm of the sum
        total = sum_over(weights, (-1,), keepdim=True)
        weights = weights / choose(total == 0, 1, total)
    baseline = sum_over(grad * out, (-1,), keepdim=True)
    if of_logsumexp is not None:
        baseline = baseline - of_logsumexp
    kept, of_weights = weights, grad @ v.mT
    if draws is not None:
        factors = _dropout_factors(weights, draws, rate)
        kept, of_weights = weights * factors, of_weights * factors
    of_scores = weights * (of_weights - baseline)
    return *(x.to(dtype) for x in (of_scores @ k * scale, of_scores.mT @ q * scale, kept.mT @ grad)), of_scores


class AttentionGrad(_SplitByBatch):
    """After `v` come the result and its log-sum-exp, then the draws and the mask, if there are any."""

    result_names = ("of_q", "of_k", "of_v")

    def infer(self, grad: Meta, q: Meta, k: Meta, v: Meta, *rest: Meta, causal: bool, scale: float, rate: float) -> Any:
        return tuple(_nested_like(x, x.shape) for x in (q, k, v))

    def lower(self, backend: Backend, *arrays: Operand, causal: bool, scale: float, rate: float) -> list[Step]:
        dq, dk, dv, grad, q, k, v, out, totals = arrays[:9]
        draws, mask = _draws_and_mask(arrays[9:], rate)
        return backend.attention_grad(
            dq, dk, dv, grad, q, k, v, mask, out, _per_row(totals), causal, scale, draws, rate
        )

    def decompose(self, grad: Tensor, *operands: Tensor, **named: Any) -> tuple[Tensor, ...]:
        return _gradients(grad, None, operands[:5], operands[5:], **named)[:3]


attention, dropped_attention, attention_grad = Attention(), DroppedAttention(), AttentionGrad()
