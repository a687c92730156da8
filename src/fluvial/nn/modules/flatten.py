"""Layers that merge and split dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.tensor import Tensor
from fluvial.nn.modules.module import Module

__all__ = ["Flatten", "Unflatten"]


class Flatten(Module):
    """Merges a range of dimensions: by default, all after the batch.

    >>> Flatten()(flow.ones(2, 3, 4)).shape
    fluvial.Size([2, 12])
    """

    _repr_attributes = "start_dim", "end_dim"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits a dimension into several.

    >>> Unflatten(1, (2, -1))(flow.ones(3, 8)).shape
    fluvial.Size([3, 2, 4])
    """

    _repr_attributes = "dim", "unflattened_size"

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        are_sizes = isinstance(unflattened_size, tuple | list) and all(isinstance(x, int) for x in unflattened_size)
        if not isinstance(dim, int) or not are_sizes:
            raise TypeError(
                f"Unflatten: expected an int and a tuple of ints, but got {dim!r} and {unflattened_size!r}."
            )
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
