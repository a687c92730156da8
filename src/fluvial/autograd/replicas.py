"""Averages the gradients of local parameters of which each rank has a copy.

The ranks' tapes may differ, so the buckets are fixed beforehand, and leave in their order whenever they fill.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from weakref import ref

import numpy as np

from fluvial.autograd.nodes import Leaf
from fluvial.autograd.reduction import Addend, Reduction, dense_like
from fluvial.autograd.retention import run_afterwards
from fluvial.core.host import depends_on, read, share_array
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributed.collectives import all_reduce
from fluvial.distributed.job import Ranks
from fluvial.primitives.creation import zeros_like


class Replicas:
    def __init__(self, parameters: Sequence[Tensor], ranks: Ranks, bucket_bytes: float) -> None:
        self.ranks, self.is_paused = ranks, False
        self.parameters = parameters[::-1]  # roughly as their gradients come
        self.buckets: list[list[Tensor]] = []
        filled = bucket_bytes
        for parameter in self.parameters:
            if filled >= bucket_bytes or parameter.dtype is not self.buckets[-1][0].dtype:
                self.buckets.append([])
                filled = 0
            self.buckets[-1].append(parameter)
            filled += parameter._meta.nbytes
        self.attach()

    def attach(self) -> None:
        """A parameter that was frozen for a while has a new node."""
        for parameter in self.parameters:
            if isinstance(parameter._node, Leaf):
                parameter._node.replicas = ref(self)

    def is_syncing(self) -> bool:
        depends_on(lambda: self.is_paused)
        return len(self.ranks) > 1 and not (self.is_paused or state.defers_reduction)

    def new_round(self, reduction: Reduction) -> Round:
        return Round(self, reduction)


class Round:
    """One backward pass's work on some replicas. A rank that has not used a parameter adds what its `grad` holds."""

    def __init__(self, replicas: Replicas, reduction: Reduction) -> None:
        self.replicas, self.reduction = replicas, reduction
        self.waiting = replicas.buckets[::-1]
        self.totals: dict[int, Tensor] = {}  # by the parameter's id
        self.lacking: dict[int, Tensor | None] = {}  # those with no gradient here, and the mean once it has come

    def add(self, leaf: Tensor, gradient: Tensor) -> None:
        self.totals[id(leaf)] = gradient.detach() if leaf.grad is None else (leaf.grad + gradient).detach()
        while self.waiting and all(id(parameter) in self.totals for parameter in self.waiting[-1]):
            self._begin(self.waiting.pop())

    def _begin(self, bucket: list[Tensor]) -> None:
        addends = []
        for leaf in bucket:
            total = self.totals.pop(id(leaf), leaf.grad)
            if total is None:
                total, self.lacking[id(leaf)] = zeros_like(leaf), None
            deliver = functools.partial(self._deliver, leaf)
            addends.append(Addend(total.detach(), dense_like(leaf._meta, leaf.shape), None, deliver))
        self.reduction.begin(self.replicas.ranks, addends, len(self.replicas.ranks))

    def _deliver(self, leaf: Tensor, mean: Tensor) -> None:
        if id(leaf) in self.lacking:
            self.lacking[id(leaf)] = mean
            return
        if leaf.grad is None or leaf.grad.requires_grad:
            leaf.grad = mean
        else:
            leaf.grad.copy_(mean)
        run_afterwards(leaf._node, leaf)

    def finish(self) -> None:
        """A parameter that no rank has used keeps a `grad` of None."""
        while self.waiting:
            self._begin(self.waiting.pop())
        self.reduction.drain()
        parameters = self.replicas.parameters
        is_used = share_array(np.array([id(leaf) not in self.lacking for leaf in parameters]))
        is_used = all_reduce(is_used, attributes=(self.replicas.ranks, (), is_used._meta.shape))
        for number, leaf in enumerate(parameters):
            mean = self.lacking.pop(id(leaf), None)
            if mean is not None and leaf.requires_grad and read(is_used)[number]:
                self._deliver(leaf, mean)
