"""Levels: the modes whose tensors wrap other tensors."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fluvial.core.state import state

if TYPE_CHECKING:
    from fluvial.core.meta import Meta
    from fluvial.core.primitive import Call
    from fluvial.core.tensor import Tensor

next_depth = itertools.count(1).__next__


class Level:
    """Rewrites a primitive on its own tensors into primitives on the tensors that they wrap.

    Of a call's operands, the one with the deepest level decides. Sharding has depth 0, and each `vmap` or `grad`
    is deeper than all that began before it. The tape runs at every level, on that level's own tensors.
    """

    depth: int
    # False once a transform has returned. Its tensors then stand for the ones that they wrap, or are refused.
    is_open = True
    # Whether a view here may be a copy, which must be made again after a write to its base.
    views_may_copy = False
    # Whether its tape also follows operands from outside it, so that `backward` passes through its tensors to them.
    joins_outer_tape = False
    # Whether a tensor's meta and inner tensor are all there is to it, so that a compiled program can make one.
    can_be_staged = True
    # Whether a tape outside it may follow what its own backward pass computes.
    is_followed = False

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """The extent of a transform."""
        outer = state.transforms
        state.transforms = (*outer, self)
        try:
            yield
        finally:
            state.transforms, self.is_open = outer, False

    def apply(self, call: Call, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        raise NotImplementedError

    def write(self, destination: Tensor, source: Tensor) -> None:
        """`destination.copy_(source)`, where `destination` belongs to this level."""
        raise NotImplementedError

    def adopt(self, tensor: Tensor) -> None:
        """Make a tensor from outside one of this level's, because one of those is being written into it."""
        raise NotImplementedError

    def unwrap_to_read(self, tensor: Tensor) -> Tensor:
        """A tensor of a shallower level with the same value."""
        raise NotImplementedError

    def laid_out_like(self, gradient: Tensor, tensor: Tensor) -> Tensor:
        """`gradient`, arranged as `tensor` of this level is."""
        return gradient

    def spread_like(self, constant: Tensor, tensor: Tensor) -> Tensor:
        """A plain tensor that every rank has, made fit to be an operand beside `tensor` of this level."""
        return constant_beside(constant, tensor._inner)

    def split_like(self, whole: Tensor, like: Meta, dim: int) -> Tensor:
        """The broadcast tensor `whole`, with `dim` split as it is in the global tensor `like`."""
        raise NotImplementedError

    def vary_stream(self, stream: Tensor) -> Tensor:
        """The number of the random stream that an op draws from inside this transform."""
        return stream


def constant_beside(constant: Tensor, tensor: Tensor) -> Tensor:
    """`constant`, which was made from Python data, on `tensor`'s device, and global if that is."""
    if tensor._meta.device.type == "cuda":
        constant = constant.to(tensor._meta.device)
    return constant if tensor._level is None else tensor._level.spread_like(constant, tensor)


def split_like(whole: Tensor, like: Meta, dim: int) -> Tensor:
    """`Level.split_like`, under any transforms. Local tensors stay as they are."""
    inner = whole
    while like.layout is not None and inner._level is not None:
        if not inner._level.depth:
            return inner._level.split_like(whole, like, dim)
        inner = inner._inner
    return whole


def deeper(a: Level | None, b: Level | None) -> Level | None:
    return a if b is None or (a is not None and a.depth >= b.depth) else b
