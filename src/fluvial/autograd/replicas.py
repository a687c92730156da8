"""Averages the gradients of local parameters of which each rank has a copy.

The ranks' tapes may differ, so the buckets are fixed beforehand, and leave in their order whenever they fill.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from weakref import WeakValueDictionary, ref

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

next_age = itertools.count().__next__
_alive: WeakValueDictionary[int, Replicas] = WeakValueDictionary()


class Replicas:
    """`name` is a number that the ranks have agreed on."""

    def __init__(self, parameters: Sequence[Tensor], ranks: Ranks, bucket_bytes: float, name: int) -> None:
        self.ranks, self.name, self.age, self.is_paused = ranks, name, next_age(), False
        _alive[self.age] = self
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

    def new_rounds(self, reduction: Reduction) -> Rounds:
        return Rounds(reduction)


class Rounds:
    """One backward pass's work on all the replicas that it reaches. They take their turns newest first."""

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction
        self.rounds: dict[int, _Round] = {}  # by age

    def add(self, replicas: Replicas, leaf: Tensor, gradient: Tensor) -> None:
        if replicas.age not in self.rounds:
            self.rounds[replicas.age] = _Round(replicas, self.reduction)
        self.rounds[replicas.age].add(leaf, gradient)
        for age in sorted(_alive, reverse=True):  # the pass may yet reach any of them
            if age not in self.rounds or not self.rounds[age].begin_full_buckets():
                break

    def finish(self) -> None:
        rounds = [self.rounds[age] for age in sorted(self.rounds, reverse=True)]
        for one in rounds:
            one.begin_the_rest()
        self.reduction.drain()
        for one in rounds:
            one.settle_unused()


class _Round:
    """A rank that has not used a parameter adds what its `grad` holds, or zeros."""

    def __init__(self, replicas: Replicas, reduction: Reduction) -> None:
        self.replicas, self.reduction = replicas, reduction
        self.waiting = replicas.buckets[::-1]
        # All by the parameter's id.
        self.totals: dict[int, Tensor] = {}
        self.unused: set[int] = set()
        self.means_of_unused: dict[int, Tensor] = {}

    def add(self, leaf: Tensor, gradient: Tensor) -> None:
        self.totals[id(leaf)] = gradient.detach() if leaf.grad is None else (leaf.grad + gradient).detach()

    def begin_full_buckets(self) -> bool:
        """Returns whether all have begun."""
        while self.waiting and all(id(parameter) in self.totals for parameter in self.waiting[-1]):
            self._begin(self.waiting.pop())
        return not self.waiting

    def begin_the_rest(self) -> None:
        while self.waiting:
            self._begin(self.waiting.pop())

    def _begin(self, bucket: list[Tensor]) -> None:
        addends = []
        for leaf in bucket:
            total = self.totals.pop(id(leaf), leaf.grad)
            if total is None:
                total = zeros_like(leaf)
                self.unused.add(id(leaf))
            deliver = functools.partial(self._deliver, leaf)
            addends.append(Addend(total.detach(), dense_like(leaf._meta, leaf.shape), None, deliver))
        self.reduction.begin(self.replicas.ranks, addends, len(self.replicas.ranks), self.replicas.name)

    def _deliver(self, leaf: Tensor, mean: Tensor) -> None:
        if id(leaf) in self.unused:
            self.means_of_unused[id(leaf)] = mean
        else:
            _replace_gradient(leaf, mean)

    def settle_unused(self) -> None:
        """A parameter that no rank has used keeps a `grad` of None."""
        parameters = self.replicas.parameters
        is_used = share_array(np.array([id(leaf) not in self.unused for leaf in parameters]))
        is_used = all_reduce(is_used, attributes=(self.replicas.ranks, (), is_used._meta.shape))
        for number, leaf in enumerate(parameters):
            if id(leaf) in self.unused and leaf.requires_grad and read(is_used)[number]:
                _replace_gradient(leaf, self.means_of_unused[id(leaf)])


def _replace_gradient(leaf: Tensor, mean: Tensor) -> None:
    if leaf.grad is None or leaf.grad.requires_grad:
        leaf.grad = mean
    else:
        leaf.grad.copy_(mean)
    run_afterwards(leaf._node, leaf)
