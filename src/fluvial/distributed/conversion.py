"""Conversions between local and global tensors, and between layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluvial.core.tensor import Tensor


def global_blank(shape: Sequence[int], placement: Any, sbp: Any) -> Tensor:
    """`blank`, as a global tensor."""
    raise NotImplementedError


def laid_out(tensor: Tensor, placement: Any, sbp: Any) -> Tensor:
    """A factory's global result, in the layout that was asked for."""
    raise NotImplementedError


def from_whole(whole: Tensor, placement: Any, sbp: Any) -> Tensor:
    """A global tensor from the whole value, which every rank has."""
    raise NotImplementedError
