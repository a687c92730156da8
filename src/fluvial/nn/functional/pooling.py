"""Pooling and unpooling."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.shortcuts import shortcut
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ir.window import Window
from fluvial.kernels.filters import Filter
from fluvial.nn.functional.windows import (
    F,
    Ints,
    as_batch,
    covered_size,
    named,
    output_size,
    per_dimension,
    unbatched_like,
    window_of,
)
from fluvial.ops import div, rand_like, where
from fluvial.ops.arguments import check_floating, check_inexact, check_reals, widened
from fluvial.ops.creation import shaped_like
from fluvial.primitives.creation import indices_along
from fluvial.primitives.indexing import gather, scatter
from fluvial.primitives.methods.conversion import formatted_like
from fluvial.primitives.pooling import max_pool, resample, window_sum

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d", "adaptive_max_pool3d_with_indices", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "fractional_max_pool2d", "fractional_max_pool2d_with_indices", "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices", "lp_pool1d", "lp_pool2d", "lp_pool3d", "max_pool1d",
    "max_pool1d_with_indices", "max_pool2d", "max_pool2d_with_indices", "max_pool3d", "max_pool3d_with_indices",
    "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip

OutputSize: TypeAlias = int | Sequence[int | None] | None
_RANKS = 1, 2, 3


def _float32_in_3d(rank: int) -> Callable[[F], F]:
    """PyTorch's autocast widens most pools of volumes, and no others."""
    return autocast_float32 if rank == 3 else lambda function: function


def _images(input: Tensor, rank: int) -> Tensor:
    batch = as_batch(input, rank)
    if not batch.shape[1]:
        raise error(RuntimeError, f"only the batch may be empty, but `input` is {list(input.shape)}.")
    return batch


def _window(rank: int, kernel_size: Ints, stride: Ints | None, padding: Ints, dilation: Ints = 1) -> Window:
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    window = window_of(rank, kernel_size, kernel_size if is_default else stride, padding, dilation)  # type: ignore[arg-type]
    if any(2 * border > taps for border, taps in zip(window.padding, window.size)):
        raise error(RuntimeError, f"padding {padding} is more than half of kernel_size {kernel_size}.")
    return window


def _maxima_like(input: Tensor, values: Tensor, indices: Tensor, with_indices: bool) -> Any:
    values = unbatched_like(values, input)
    return (values, unbatched_like(indices, input)) if with_indices else values


def _naming_maxima(name: str, with_indices: bool, summary: str, arguments: str, largest: int) -> Callable[[F], F]:
    """Each max pool has a twin that always returns the indices."""
    if with_indices:
        summary = f"`{name}`, with each value's index among the flattened spatial dimensions."
        name += "_with_indices"
    example = f">>> {name}({arguments}){'[1]' * with_indices}.item()\n{largest if with_indices else float(largest)}"
    return named(name, f"{summary}\n\n{example}\n")


def _counting_up(rank: int) -> str:
    return f"flow.arange({2.0**rank}).view(1{', 2' * rank})"


def _max_pool(rank: int, with_indices: bool = False) -> Callable[..., Any]:
    summary = f"The largest value in each window of the last {rank} dimensions."

    @_float32_in_3d(rank)
    @shortcut
    @_naming_maxima(f"max_pool{rank}d", with_indices, summary, f"{_counting_up(rank)}, 2", 2**rank - 1)
    def pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor | Any:
        x, window = _images(input, rank), _window(rank, kernel_size, stride, padding, dilation)
        if x.dtype.is_complex:
            raise error(RuntimeError, f"{x.dtype} has no order. Take `abs` first.")
        values, indices = max_pool(x, attributes=(window, output_size(x.shape[2:], window, ceil_mode)))
        return _maxima_like(input, values, indices, with_indices or return_indices)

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
    @_float32_in_3d(rank)
    @shortcut
    @named(
        f"avg_pool{rank}d",
        f"""The mean of each window of the last {rank} dimensions.

        >>> avg_pool{rank}d({_counting_up(rank)}, 2).item()
        {(2.0**rank - 1) / 2}
        """,
    )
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
        if divisor_override is not None and not checked_sizes([(divisor_override,)])[0]:
            raise error(RuntimeError, "divisor_override cannot be 0.")
        sums = window_sum(x, attributes=(window, output_size(x.shape[2:], window, ceil_mode)))
        counts = divisor_override or _window_counts(sums, x.shape[2:], window, count_include_pad)
        means = div(sums, counts, rounding_mode="trunc") if x.dtype is dtypes.int64 else sums / counts
        return unbatched_like(means.to(input.dtype), input)

    return pool


def _lp_pool(rank: int) -> Callable[..., Tensor]:
    average, largest = _avg_pool(rank), _max_pool(rank)

    @named(
        f"lp_pool{rank}d",
        f"""The sum of the powers `norm_type` in each window of the last {rank} dimensions, to the inverse power.

        >>> lp_pool{rank}d(flow.ones(1{", 4" * rank}), 2, 4).item()
        {2.0**rank}
        """,
    )
    def pool(
        input: Tensor, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> Tensor:
        _images(input, rank)
        check_reals(norm_type=norm_type)
        if norm_type == 0:
            raise error(ValueError, "norm_type cannot be 0.")
        if abs(norm_type) == math.inf:
            sign = 1 if norm_type > 0 else -1
            return sign * largest(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        means = average(input**norm_type, kernel_size, stride, ceil_mode=ceil_mode)
        sums = means * math.prod(per_dimension("kernel_size", kernel_size, rank, 1))
        # The root is infinitely steep at 0. The selection keeps that from the gradient.
        return where(sums == 0, 0, sums) ** (1 / norm_type)

    return pool


def _adaptive_size(input: Tensor, rank: int, given: OutputSize) -> tuple[int, ...]:
    if isinstance(given, tuple | list):
        if rank > 1 and tensor_argument(input).ndim <= len(given):
            raise error(ValueError, f"`input` is {list(input.shape)}, but needs channels before a size of {given}.")
        if len(given) != rank:
            raise error(RuntimeError, f"`output_size` must be an integer, or {rank} of them, but got {given}.")
        spatial = as_batch(input, rank).shape[2:]
        given = [own if wanted is None else wanted for own, wanted in zip(spatial, given)]
    return per_dimension("output_size", given, rank, 0)  # type: ignore[arg-type]


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    @_float32_in_3d(rank)
    @named(
        f"adaptive_avg_pool{rank}d",
        f"""Average the last {rank} dimensions down, or up, to `output_size`. None keeps a size.

        >>> adaptive_avg_pool{rank}d(flow.arange(3.0).view({"1, " * rank}3), [{"None, " * (rank - 1)}2]).flatten()
        tensor([0.5000, 1.5000])
        """,
    )
    def pool(input: Tensor, output_size: OutputSize) -> Tensor:
        sizes, x = _adaptive_size(input, rank, output_size), as_batch(input, rank)
        check_inexact(x.dtype)
        if sizes == (1,) * rank:
            return input.mean(tuple(range(-rank, 0)), keepdim=True)
        filters = tuple(Filter("area", length, size) for length, size in zip(x.shape[2:], sizes))
        return unbatched_like(resample(x, attributes=(filters,)), input)

    return pool


def _adaptive_max_pool(rank: int, with_indices: bool = False) -> Callable[..., Any]:
    summary = f"The largest values of as many windows as `output_size`, which cover the last {rank} dimensions."

    @_float32_in_3d(rank)
    @_naming_maxima(f"adaptive_max_pool{rank}d", with_indices, summary, f"{_counting_up(rank)}, 1", 2**rank - 1)
    def pool(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Tensor | Any:
        sizes, x = _adaptive_size(input, rank, output_size), _images(input, rank)
        check_floating(x)
        values, indices = max_pool(x, attributes=(None, sizes))
        return _maxima_like(input, values, indices, with_indices or return_indices)

    return pool


def _fractional_size(x: Tensor, size: Ints | None, ratio: float | Sequence[float] | None) -> tuple[int, ...]:
    spatial = x.shape[2:]
    if size is None:
        ratios: Any = ratio if isinstance(ratio, tuple | list) else [ratio] * len(spatial)
        if len(ratios) != len(spatial) or not all(isinstance(part, int | float) and 0 < part <= 1 for part in ratios):
            raise error(ValueError, f"expected `output_size`, or an `output_ratio` in (0, 1], but got {ratio!r}.")
        size = [int(length * part) for length, part in zip(spatial, ratios)]
    return per_dimension("output_size", size, len(spatial), 0)


def _fractional_starts(offsets: Tensor, places: int, count: int) -> Tensor:
    """[..., count]: increasing integers from 0 to `places - 1`, as evenly spread as can be, given offsets in [0, 1)."""
    number = indices_along(shaped_like(offsets, (count,)), 0)
    step = (places - 1) / max(count - 1, 1)
    starts = ((number + offsets) * step).long() - (offsets * step).long()
    return where(number == count - 1, places - 1, starts).clamp(0, places - 1)


def _fractional_max_pool(rank: int, with_indices: bool = False) -> Callable[..., Any]:
    summary = (
        f"The largest value in windows at random strides over the last {rank} dimensions, different in each channel."
    )

    @autocast_float32
    @_naming_maxima(f"fractional_max_pool{rank}d", with_indices, summary, f"{_counting_up(rank)}, 2, 1", 2**rank - 1)
    def pool(
        input: Tensor,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Tensor | Any:
        x, window = _images(input, rank), window_of(rank, kernel_size, 1, 0)
        check_floating(x)
        sizes = _fractional_size(x, output_size, output_ratio)
        places = tuple(length - taps + 1 for length, taps in zip(x.shape[2:], window.size))
        if any(max(size, 1) > most for size, most in zip(sizes, places)):
            raise error(RuntimeError, f"{list(sizes)} windows of {kernel_size} do not fit in {list(x.shape[2:])}.")
        (batch, channels), samples = x.shape[:2], _random_samples
        if samples is None:
            samples = rand_like(shaped_like(x, (batch, channels, rank)), dtype=x.dtype)
        drawn = tensor_argument(samples)
        if drawn.shape[1:] != (channels, rank) or drawn.shape[0] < batch or drawn.dtype is not x.dtype:
            raise error(RuntimeError, f"`_random_samples` must be {x.dtype}{[batch, channels, rank]}, but is {drawn}.")
        # PyTorch reads an image's samples as (width, height), and a volume's in the order of its dimensions.
        offsets = widened(samples[:batch].detach()).split(1, -1)[:: -1 if rank == 2 else 1]
        picks, *later = map(_fractional_starts, offsets, places, sizes)
        for starts, count in zip(later, places[1:]):
            picks = (picks.unsqueeze(-1) * count + starts.unsqueeze(-2)).flatten(2)
        values, indices = (
            gather(everywhere.flatten(2), picks, attributes=(-1, RuntimeError)).view(batch, channels, *sizes)
            for everywhere in max_pool(x, attributes=(window, places))
        )
        return _maxima_like(input, values, indices, with_indices or return_indices)

    return pool


def _unpooled_size(x: Tensor, window: Window, given: Ints | None) -> tuple[int, ...]:
    usual = covered_size(x.shape[2:], window)
    sizes = usual if given is None else checked_sizes([given])
    sizes = sizes[2:] if len(sizes) == x.ndim else sizes
    is_near = all(size >= 0 and abs(size - own) < stride for size, own, stride in zip(sizes, usual, window.stride))
    if len(sizes) != len(usual) or not is_near:
        raise error(
            ValueError,
            f"the result's size must not be negative, and must be less than a stride from {list(usual)}, but it would"
            f" be {list(sizes)}.",
        )
    return sizes


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    @autocast_float32
    @named(
        f"max_unpool{rank}d",
        f"""Put the results of `max_pool{rank}d` back where they came from, among zeros.

        >>> values, indices = max_pool{rank}d({_counting_up(rank)}, 2, return_indices=True)
        >>> max_unpool{rank}d(values, indices, 2).flatten().tolist()
        {[0.0] * (2**rank - 1) + [2.0**rank - 1]}
        """,
    )
    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Ints | None = None,
    ) -> Tensor:
        x = _images(input, rank)
        check_floating(x)
        window = window_of(rank, kernel_size, kernel_size if stride is None else stride, padding)
        sizes = _unpooled_size(x, window, output_size)
        if tensor_argument(indices).shape != input.shape or indices.dtype is not dtypes.int64:
            raise error(RuntimeError, f"`indices` must be int64{list(input.shape)}, but is {indices._meta}.")
        zeros = x.new_zeros(()).expand(*x.shape[:2], math.prod(sizes))
        flat = scatter(zeros, as_batch(indices, rank).flatten(2), x.flatten(2), attributes=(-1, RuntimeError))
        result = flat.view(*x.shape[:2], *sizes)
        return unbatched_like(formatted_like(result, x) if rank == 2 else result, input)

    return unpool


avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, _RANKS)
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, _RANKS)
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, _RANKS)
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, _RANKS)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, _RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, _RANKS)
fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))

max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = (_max_pool(rank, True) for rank in _RANKS)
adaptive_max_pool1d_with_indices, adaptive_max_pool2d_with_indices, adaptive_max_pool3d_with_indices = (
    _adaptive_max_pool(rank, True) for rank in _RANKS
)
fractional_max_pool2d_with_indices, fractional_max_pool3d_with_indices = (
    _fractional_max_pool(rank, True) for rank in (2, 3)
)
