"""The layer that mixes groups of channels."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.modules.module import Module

__all__ = ["ChannelShuffle"]


class ChannelShuffle(Module):
    """Interleaves the channels of `groups` equal groups.

    >>> ChannelShuffle(2)(flow.arange(4).view(1, 4, 1)).flatten()
    tensor([0, 2, 1, 3])
    """

    _repr_attributes = ("groups",)

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)
