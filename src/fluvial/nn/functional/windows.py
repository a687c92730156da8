"""The arguments that convolutions, pools and other ops on images share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from fluvial.core.errors import error, published
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir.window import Window

Ints: TypeAlias = int | Sequence[int]
F = TypeVar("F", bound=Callable[..., Any])
_LARGEST = 2**31 - 1


def named(name: str, doc: str) -> Callable[[F], F]:
    """Give a function that is made once for each rank its public name and docstring."""

    def decorate(function: F) -> F:
        published(function, name)
        function.__doc__ = doc
        return function

    return decorate


def positive_integer(name: str, given: int) -> int:
    (value,) = checked_sizes([(given,)])
    if not 0 < value <= _LARGEST:
        raise error(RuntimeError, f"`{name}` must be from 1 to 2**31 - 1, but got {value}.")
    return value


def per_dimension(name: str, given: Ints, rank: int, least: int) -> tuple[int, ...]:
    values = checked_sizes([given])
    if len(values) not in (1, rank) or not least <= min(values) <= max(values) <= _LARGEST:
        raise error(RuntimeError, f"`{name}` must be 1 or {rank} integers from {least} to 2**31 - 1, but got {given}.")
    return values * (rank // len(values))


def window_of(rank: int, size: Ints, stride: Ints, padding: Ints, dilation: Ints = 1) -> Window:
    return Window(
        per_dimension("kernel_size", size, rank, 1),
        per_dimension("stride", stride, rank, 1),
        per_dimension("padding", padding, rank, 0),
        per_dimension("dilation", dilation, rank, 1),
    )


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


def covered_size(spatial: Sequence[int], window: Window) -> tuple[int, ...]:
    """The smallest input whose `output_size` is `spatial`."""
    return tuple(
        (count - 1) * stride + dilation * (size - 1) + 1 - 2 * padding
        for count, size, stride, padding, dilation in zip(spatial, *window)
    )
