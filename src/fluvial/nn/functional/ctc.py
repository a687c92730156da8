"""The loss of connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.level import constant_beside
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.nn.functional.losses import reduced
from fluvial.ops.arguments import check_floating, integer, integers, widened
from fluvial.ops.arrays.arguments import counting
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import checked, ensured, picked
from fluvial.primitives.logic import choose
from fluvial.primitives.trellis import path_sums

__all__ = ["ctc_loss"]

_LARGEST_EXPONENT = 88  # whose exponential float32 still holds


@autocast_float32
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negated log-probability of all sequences that become the target once repeats and blanks are removed.

    `log_probs` is [time, batch, classes], or has no batch. `targets` has a padded row for each example, or lists them
    end to end. The "mean" divides each loss by its target's length first.

    As in PyTorch, the gradient is the one for the scores from which a `log_softmax` made `log_probs`.

    >>> halves = flow.full((2, 2), 0.5).log()
    >>> ctc_loss(halves, flow.tensor([1]), [2], [1]).neg().exp()
    tensor(0.7500)
    """
    check_floating(log_probs)
    if log_probs.ndim not in (2, 3) or not log_probs.numel():
        raise error(RuntimeError, f"expected a non-empty [T, N, C] or [T, C], but got {list(log_probs.shape)}.")
    scores = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    times, batch, classes = scores.shape
    if not 0 <= integer(blank, "blank") < classes:
        raise error(RuntimeError, f"blank must be one of the {classes} classes, but got {blank}.")
    if tensor_argument(targets).ndim not in (1, 2) or targets.shape[:-1] not in ((), (batch,)):
        raise error(RuntimeError, f"`targets` must be a vector or have {batch} rows, but is {list(targets.shape)}.")
    durations = _lengths(input_lengths, "input_lengths", times, scores)
    lengths = _lengths(target_lengths, "target_lengths", targets.shape[-1], scores)
    labels = _beside(targets, scores) if targets.ndim == 2 else _padded(_beside(targets, scores), lengths)
    losses = _ctc_loss(scores, labels, durations, lengths, blank, bool(zero_infinity))
    if reduction == "mean":
        losses = losses / lengths.clamp_min(1)
    return reduced(losses.view(log_probs.shape[1:-1]), reduction).to(log_probs.dtype)


def _beside(counts: Tensor, scores: Tensor) -> Tensor:
    """Labels and lengths may be on the CPU, wherever the scores are."""
    return (counts.to(scores.device) if counts.is_cpu and counts.is_local else counts).long()


def _lengths(given: Tensor | Sequence[int], name: str, most: int, scores: Tensor) -> Tensor:
    if not isinstance(given, Tensor):
        given = constant_beside(ops.tensor(integers(given, name), dtype=dtypes.int64, device=scores.device), scores)
    if given.dtype._kind is not dtypes.Kind.INTEGER or given.numel() != scores.shape[1]:
        raise error(RuntimeError, f"`{name}` must hold {scores.shape[1]} integers, but is {given._meta}.")
    lengths = _beside(given, scores).flatten()
    return ensured(lengths, (lengths >= 0) & (lengths <= most), RuntimeError, f"`{name}` must be in [0, {most}].")


def _padded(joined: Tensor, lengths: Tensor) -> Tensor:
    """A row for each of the targets that lie end to end. It reads their lengths."""
    sizes = lengths.tolist()
    if sum(sizes) != joined.numel():
        raise error(RuntimeError, f"`targets` has {joined.numel()} labels, but their lengths add up to {sum(sizes)}.")
    places = (lengths.cumsum(0) - lengths).unsqueeze(1) + counting(lengths, max(sizes))
    return joined[places.clamp_max(joined.numel() - 1)]


@fused
def _ctc_loss(
    log_probs: Tensor, labels: Tensor, durations: Tensor, lengths: Tensor, blank: int, zero_infinity: bool
) -> Tensor:
    x = widened(log_probs).transpose(0, 1)
    batch, times, classes = x.shape
    lengths, durations = lengths.view(batch, 1), durations.view(batch, 1, 1)

    # The states are the labels, with a blank before and after each. A path may leap over one between unequal labels.
    labels = checked(choose(indices_along(labels, 1) < lengths, labels, blank), classes, fault=RuntimeError)
    edge = ops.full_like(lengths, blank)
    states = ops.cat([ops.stack([ops.full_like(labels, blank), labels], 2).flatten(1), edge], 1)
    may_leap = states != ops.cat([edge, edge, states], 1)[:, :-2]
    scores = picked(x, states.unsqueeze(1).expand(-1, times, -1), -1)
    scores = choose(indices_along(scores, 1) < durations, scores, -math.inf)
    sums = path_sums(scores, choose(may_leap, 0.0, -math.inf).to(x.dtype).unsqueeze(1))

    # A path ends on the last label, or on the blank after it.
    last = picked(sums, (durations - 1).clamp_min(0).expand(-1, 1, states.shape[1]), -2).squeeze(1)
    state = indices_along(last, 1)
    losses = -choose((state == 2 * lengths) | (state == 2 * lengths - 1), last, -math.inf).logsumexp(1)
    losses = choose((durations.view(batch) == 0) & (lengths.view(batch) == 0), 0, losses)

    # This adds nothing, but its gradient is the part that a `log_softmax` would contribute.
    probabilities = choose((indices_along(x, 1) < durations) & (x < _LARGEST_EXPONENT), x, -math.inf).exp()
    losses = losses + (probabilities - probabilities.detach()).sum((1, 2))
    return choose(losses == math.inf, 0, losses) if zero_infinity else losses
