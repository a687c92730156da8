"""A softmax over very many classes that spends little on the rare ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fluvial import ops
from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn.modules.container import ModuleList, Sequential
from fluvial.nn.modules.linear import Linear, Where
from fluvial.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


def _log_probability(scores: Tensor, classes: Tensor) -> Tensor:
    return -F.cross_entropy(scores, classes, reduction="none")


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes, the most frequent first, are cut into clusters at `cutoffs`.

    The head scores the first cluster's classes, and each other cluster as a whole. Those score their own classes from
    ever fewer features, by a factor of `div_value`, and only for the examples whose target they hold.

    >>> layer = AdaptiveLogSoftmaxWithLoss(8, 10, cutoffs=[2, 5], div_value=2)
    >>> layer(flow.zeros(2, 8), flow.tensor([1, 9])).output.exp().detach()
    tensor([0.2500, 0.0500])
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        if not self.n_clusters or any(low >= high or high % 1 for low, high in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: cutoffs must be rising integers in [1, {n_classes - 1}], and at least"
                f" one, but got {self.cutoffs[:-1]}."
            )
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(itertools.pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**depth), high - low
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in itertools.pairwise(sizes))))

    def reset_parameters(self) -> None:
        """Draw the weights of the head and of each cluster anew."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each target, and their negated mean."""
        if input_.ndim not in (1, 2) or target_.shape != input_.shape[:-1]:
            shapes = f"{list(input_.shape)} and {list(target_.shape)}"
            raise RuntimeError(f"AdaptiveLogSoftmaxWithLoss: expected [N, F] and [N], or [F] and [], not {shapes}.")
        input, target = ops.atleast_2d(input_), ops.atleast_1d(target_)
        if ((target < 0) | (target >= self.n_classes)).any():
            found = f"[{int(target.min())}, {int(target.max())}]"
            raise RuntimeError(f"AdaptiveLogSoftmaxWithLoss: targets must be in [0, {self.n_classes}), not {found}.")
        head_target, output = target, input.new_zeros(target.shape)
        for number, (cluster, (low, high)) in enumerate(zip(self.tail, itertools.pairwise(self.cutoffs))):
            is_member = (target >= low) & (target < high)
            if (members := is_member.nonzero()[:, 0]).numel():
                head_target = head_target.masked_fill(is_member, self.shortlist_size + number)
                within = _log_probability(cluster(input[members]), target[members] - low)
                output = output.index_copy(0, members, within.to(output.dtype))
        output = output + _log_probability(self.head(input), head_target)
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes."""
        frequent, *shares = self.head(input).log_softmax(-1).split([self.shortlist_size, *[1] * self.n_clusters], -1)
        rare = (cluster(input).log_softmax(-1) + share for cluster, share in zip(self.tail, shares))
        return ops.cat([frequent, *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each example."""
        best = self.head(input).argmax(1)
        unsure = (best >= self.shortlist_size).nonzero()[:, 0]
        return best.index_copy(0, unsure, self.log_prob(input[unsure]).argmax(1))
