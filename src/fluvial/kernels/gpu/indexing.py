"""Gather and scatter. An index out of range is reported, and moves nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluvial.ir import dtypes, grid
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step, contiguous_strides
from fluvial.kernels.gpu.walk import offsets_at, pointers_at, walk_along, walk_over

Explain = Callable[[int], Exception]
ADDED_ATOMICALLY = dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64


def _arguments(listed: Operand, addressed: Operand, index: Operand, dim: int, *more: tuple[int, ...]) -> list[Any]:
    """`listed` has the shape of `index`, which gives the place along `dim` in `addressed`."""
    order = sorted(range(len(index.shape)), key=lambda own: -listed.strides[own])
    streams = [listed.strides, _without(addressed.strides, dim), index.strides, *more]
    walk = walk_over([index.shape[own] for own in order], [[strides[own] for own in order] for strides in streams])
    return [[listed, addressed, index], index.numel, addressed.shape[dim], addressed.strides[dim], walk]


def _without(strides: tuple[int, ...], dim: int) -> tuple[int, ...]:
    return *strides[:dim], 0, *strides[dim + 1 :]


def plan_gather(out: Operand, source: Operand, index: Operand, dim: int, error: Explain) -> list[Step]:
    return [_move.launch(*_arguments(out, source, index, dim), threads=index.numel, error=error, gathers=True)]


def plan_scatter_add(out: Operand, index: Operand, source: Operand, dim: int, error: Explain) -> list[Step]:
    """In no fixed order."""
    return [_move.launch(*_arguments(source, out, index, dim), threads=index.numel, error=error, gathers=False)]


def _is_within(place: kl.Value, size: kl.Value) -> kl.Value:
    grid.check(holds := (place >= 0) & (place < size), place)
    return holds


@grid.kernel
def _move(
    operands: list[kl.Pointer], count: kl.Value, size: kl.Value, stride: kl.Value, walk: list[Any], *, gathers: bool
) -> None:
    with kl.when(grid.global_thread() < count):
        listed, addressed, index = pointers_at(walk, grid.global_thread(), operands)
        place = index.load().to(dtypes.int64)
        with kl.when(_is_within(place, size)):
            if gathers:
                listed.store(addressed[place * stride])
            else:
                (addressed + place * stride).atomic_add(listed.load())


def plan_scatter(out: Operand, index: Operand, source: Operand, dim: int, error: Explain) -> list[Step]:
    """Of several elements for one place, the last stays: places are cleared, bid for, and written by the winners."""
    bids, strides = grid.temporary(dtypes.int64, out.shape), contiguous_strides(out.shape)
    turns = tuple(int(own == dim) for own in range(len(index.shape)))
    args = _arguments(source, out, index, dim, _without(strides, dim), turns)
    return [_claim.launch(*args, bids, strides[dim], stage, threads=index.numel, error=error) for stage in range(3)]


@grid.kernel
def _claim(
    operands: list[kl.Pointer],
    count: kl.Value,
    size: kl.Value,
    stride: kl.Value,
    walk: list[Any],
    bids: kl.Pointer,
    bid_stride: kl.Value,
    stage: kl.Value,
) -> None:
    with kl.when(grid.global_thread() < count):
        *offsets, turn = offsets_at(walk, grid.global_thread())
        listed, addressed, index, bid = (base + offset for base, offset in zip([*operands, bids], offsets))
        place = index.load().to(dtypes.int64)
        with kl.when(_is_within(place, size)):
            bid += place * bid_stride
            with kl.when(stage == 0):
                bid.store(0)
            with kl.when(stage == 1):
                grid.atomic_max(bid, turn)
            with kl.when(stage == 2), kl.when(bid.load() == turn):
                addressed[place * stride] = listed.load()


def plan_scatter_in_order(
    out: Operand, index: Operand, source: Operand, dim: int, combine: Callable[..., kl.Value], error: Explain
) -> list[Step]:
    """A thread takes each line along `dim`, so any way to combine will do, and gives the same bits on every run."""
    operands, others = [index, source, out], [own for own in range(len(index.shape)) if own != dim]
    lines = index.numel // max(index.shape[dim], 1)
    args: Any = [*operands], [x.strides[dim] for x in operands], [lines, index.shape[dim], out.shape[dim]]
    return [_in_order.launch(*args, walk_along(others, *operands), threads=lines, error=error, combine=combine)]


@grid.kernel
def _in_order(
    operands: list[kl.Pointer],
    strides: list[kl.Value],
    sizes: list[kl.Value],
    walk: list[Any],
    *,
    combine: Callable[..., kl.Value],
) -> None:
    lines, length, size = sizes
    with kl.when(grid.global_thread() < lines):
        index, source, out = pointers_at(walk, grid.global_thread(), operands)
        for turn in kl.loop(length):
            place = index[turn * strides[0]].to(dtypes.int64)
            with kl.when(_is_within(place, size)):
                out[place * strides[2]] = combine(out[place * strides[2]], source[turn * strides[1]])
