"""The arguments that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir.window import Window

Ints: TypeAlias = int | Sequence[int]
_LARGEST = 2**31 - 1


def per_dimension(name: str, given: Ints, rank: int, least: int) -> tuple[int, ...]:
    values = checked_sizes([given])
    if len(values) not in (1, rank) or not least <= min(values) <= max(values) <= _LARGEST:
        raise error(RuntimeError, f"`{name}` must be 1 or {rank} integers from {least} to 2**31 - 1, but got {given}.")
    return values * (rank // len(values))


def as_batch(input: Tensor, rank: int) -> Tensor:
    """`input` as [batch, channels, *spatial]."""
    shape = tensor_argument(input).shape
    if len(shape) not in (rank + 1, rank + 2) or 0 in shape[-rank:]:
        raise error(
            RuntimeError,
            f"expected channels and {rank} dimensions that are not empty, in a batch or not: got {list(shape)}.",
        )
    return input if len(shape) == rank + 2 else input.unsqueeze(0)


def unbatched_like(result: Tensor, input: Tensor) -> Tensor:
    return result if result.ndim == input.ndim else result.squeeze(0)


def output_size(spatial: Sequence[int], window: Window, ceil_mode: bool = False) -> tuple[int, ...]:
    sizes = []
    for length, size, stride, padding, dilation in zip(spatial, *window):
        slack = length + 2 * padding - dilation * (size - 1) - 1
        count = (slack + (stride - 1 if ceil_mode else 0)) // stride + 1
        # A last window that overhangs must still start on the input, or on the padding before it.
        sizes.append(count - 1 if ceil_mode and (count - 1) * stride >= length + padding else count)
    if min(sizes) < 1:
        raise error(RuntimeError, f"an input of size {list(spatial)} is too small for {window}. Pad it more.")
    return tuple(sizes)
