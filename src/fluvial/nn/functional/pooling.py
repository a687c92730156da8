"""Pooling."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fluvial.core.errors import error, published
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.window import Window
from fluvial.nn.functional.windows import Ints, as_batch, output_size, per_dimension, unbatched_like
from fluvial.ops import div
from fluvial.ops.arrays.reductions import check_inexact, widened
from fluvial.ops.creation import shaped_like
from fluvial.primitives.creation import indices_along
from fluvial.primitives.methods.conversion import formatted_like
from fluvial.primitives.pooling import max_pool, window_sum

__all__ = ["adaptive_avg_pool2d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d"]


def _images(input: Tensor, rank: int) -> Tensor:
    batch = as_batch(input, rank)
    if not batch.shape[1]:
        raise error(RuntimeError, f"only the batch may be empty, but `input` is {list(input.shape)}.")
    return batch


def _window(rank: int, kernel_size: Ints, stride: Ints | None, padding: Ints, dilation: Ints = 1) -> Window:
    size = per_dimension("kernel_size", kernel_size, rank, 1)
    steps = size if stride in (None, (), []) else per_dimension("stride", stride, rank, 1)
    window = Window(
        size, steps, per_dimension("padding", padding, rank, 0), per_dimension("dilation", dilation, rank, 1)
    )
    if any(2 * border > taps for border, taps in zip(window.padding, size)):
        raise error(RuntimeError, f"padding {padding} is more than half of kernel_size {kernel_size}.")
    return window


def _max_pool(rank: int) -> Callable[..., Any]:
    def pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        x, window = _images(input, rank), _window(rank, kernel_size, stride, padding, dilation)
        if x.dtype.is_complex:
            raise error(RuntimeError, f"{x.dtype} has no order. Take `abs` first.")
        values, indices = max_pool(x, attributes=(window, output_size(x.shape[2:], window, ceil_mode)))
        values = unbatched_like(values, input)
        return (values, unbatched_like(indices, input)) if return_indices else values

    published(pool, f"max_pool{rank}d")
    pool.__doc__ = f"""The largest value in each window of the last {rank} dimensions.

    >>> max_pool{rank}d(flow.arange(2.0**{rank}).view(1, *[2] * {rank}), 2).item()
    {2.0**rank - 1}
    """
    return pool


def _window_counts(sums: Tensor, spatial: Sequence[int], window: Window, with_padding: bool) -> Tensor | int:
    """How many elements each window covers."""
    factors: list[Any] = []
    for dim, (length, size, stride, padding, _) in enumerate(zip(spatial, *window), -len(spatial)):
        low, high = (-padding, length + padding) if with_padding else (0, length)
        if low <= -padding and (sums.shape[dim] - 1) * stride - padding + size <= high:
            factors.append(size)
        else:
            start = indices_along(shaped_like(sums, (sums.shape[dim], *[1] * (-1 - dim))), 0) * stride - padding
            factors.append((start + size).clamp(max=high) - start.clamp(min=low))
    return functools.reduce(operator.mul, factors)


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    def pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        x, window = widened(_images(input, rank)), _window(rank, kernel_size, stride, padding)
        if x.dtype is not dtypes.int64:
            check_inexact(x.dtype)
        if divisor_override is not None and not checked_sizes([divisor_override])[0]:
            raise error(RuntimeError, "divisor_override cannot be 0.")
        sums = window_sum(x, attributes=(window, output_size(x.shape[2:], window, ceil_mode)))
        counts = divisor_override or _window_counts(sums, x.shape[2:], window, count_include_pad)
        means = div(sums, counts, rounding_mode="trunc") if x.dtype is dtypes.int64 else sums / counts
        return unbatched_like(means.to(input.dtype), input)

    published(pool, f"avg_pool{rank}d")
    pool.__doc__ = f"""The mean of each window of the last {rank} dimensions.

    >>> avg_pool{rank}d(flow.arange(2.0**{rank}).view(1, *[2] * {rank}), 2).item()
    {(2.0**rank - 1) / 2}
    """
    return pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))


def _averaging_matrix(like: Tensor, length: int, count: int) -> Tensor:
    """[length, count]: column `j` averages the elements from `j * length / count` to `(j + 1) * length / count`."""
    grid = shaped_like(like, (length, count))
    element, column = indices_along(grid, 0), indices_along(grid, 1)
    covers = (((element + 1) * count > column * length) & (element * count < (column + 1) * length)).to(like.dtype)
    return covers / covers.sum(0)


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Average the last two dimensions down, or up, to `output_size`. None keeps a size.

    >>> adaptive_avg_pool2d(flow.arange(3.0).view(1, 1, 3), (None, 2))
    tensor([[[0.5000, 1.5000]]])
    """
    if isinstance(output_size, tuple | list) and tensor_argument(input).ndim <= len(output_size):
        raise error(ValueError, f"`input` is {list(input.shape)}, but needs channels before a size of {output_size}.")
    spatial = as_batch(input, 2).shape[2:]
    check_inexact(input.dtype)
    if isinstance(output_size, tuple | list) and len(output_size) == 2:
        output_size = [own if wanted is None else wanted for own, wanted in zip(spatial, output_size)]
    sizes = per_dimension("output_size", output_size, 2, 0)  # type: ignore[arg-type]
    if sizes == (1, 1):
        return input.mean((-2, -1), keepdim=True)
    if all(size and length % size == 0 for length, size in zip(spatial, sizes)):
        return avg_pool2d(input, [length // size for length, size in zip(spatial, sizes)])
    x = widened(input)
    rows, columns = (_averaging_matrix(x, length, size) for length, size in zip(spatial, sizes))
    return formatted_like((rows.mT @ x @ columns).to(input.dtype), input)
