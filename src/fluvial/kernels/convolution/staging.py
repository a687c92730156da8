"""Copies that put an operand in the form that a contraction reads: padded with zeros, or with another dim innermost."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.nest import copy_nest
from fluvial.ir.steps import Launch, Operand, Step, contiguous_strides, temporary
from fluvial.ir.target import Target
from fluvial.kernels.boxes import box, list_offsets
from fluvial.kernels.loops import plan_loops
from fluvial.kernels.tile import Matrix, pack, spans

_ELEMENTS_PER_TASK = 1 << 15
_MOST_MATRICES = 256


def crop(operand: Operand, starts: Sequence[int], sizes: Sequence[int]) -> Operand:
    """A part of the last dims."""
    skip = sum(start * stride for start, stride in zip(starts, operand.strides[-len(starts) :]))
    return operand.view((*operand.shape[: -len(sizes)], *sizes), operand.strides, skip)


def padded(target: Target, image: Operand, reads: Sequence[range], inner: int | None) -> tuple[list[Step], Operand]:
    """`image` over the ranges `reads` of its last dims, with zeros where they leave it, and perhaps `turned`."""
    inside = [range(max(read.start, 0), min(read.stop, size)) for read, size in zip(reads, image.shape[-len(reads) :])]
    sizes = [len(part) for part in inside]
    source = crop(image, [part.start for part in inside], sizes)
    shape = (*image.shape[: -len(reads)], *map(len, reads))
    starts = [part.start - read.start for part, read in zip(inside, reads)]
    if inner is not None:
        copy, count = _with_innermost(target, image, shape, inner)
        return [plan_clear(target, copy, count), _plan_turn(target, crop(copy, starts, sizes), source, inner)], copy
    # Whether a strided window overhangs the far edge depends on the sizes, so the copy's kernels are always listed.
    copy, count = temporary(image.dtype, shape), math.prod(shape)
    steps = [plan_clear(target, copy, count), *plan_loops(target, copy_nest(crop(copy, starts, sizes), source))]
    return (idle(steps), source) if source.shape == shape else (steps, copy)


def turned(target: Target, operand: Operand, inner: int) -> tuple[list[Step], Operand]:
    """A copy that is contiguous along the dim `inner`, which is stored in whole vectors."""
    copy, _ = _with_innermost(target, operand, operand.shape, inner)
    return [_plan_turn(target, copy, operand, inner)], copy


def idle(steps: Sequence[Step]) -> list[Step]:
    """Steps that only have their kernels compiled, so that no later shape needs new code."""
    return [step._replace(tasks=0) for step in steps if isinstance(step, Launch)]


def plan_clear(target: Target, dense: Operand, count: int) -> Step:
    return _clear.launch(dense, count, tasks=-(-count // _ELEMENTS_PER_TASK), lanes=target.lanes(dense.dtype))


def _with_innermost(target: Target, like: Operand, shape: Sequence[int], inner: int) -> tuple[Operand, int]:
    """A temporary of `shape`, and the elements that it takes up."""
    lanes = target.lanes(like.dtype)
    stored = (*shape[:inner], *shape[inner + 1 :], -(-shape[inner] // lanes) * lanes)
    *strides, _ = contiguous_strides(stored)
    strides.insert(inner, 1)
    return temporary(like.dtype, stored).view(shape, strides), math.prod(stored)


def _plan_turn(target: Target, out: Operand, source: Operand, inner: int) -> Step:
    dims = list(zip(out.shape, out.strides, source.strides))
    (columns, _, column_stride), (rows, out_stride, row_stride) = dims.pop(inner), dims.pop()
    while dims and dims[-1][1:] == (rows * out_stride, rows * row_stride):
        rows *= dims.pop()[0]
    matrices = math.prod(dim[0] for dim in dims) if out.numel else 0
    share = min(-(-_ELEMENTS_PER_TASK // max(rows * columns, 1)), _MOST_MATRICES)
    return _turn.launch(
        [out, out_stride, 1],
        [source, row_stride, column_stride],
        [box((dim[0], dim[word]) for dim in dims) for word in (1, 2)],
        [matrices, share, rows, columns],
        tasks=-(-matrices // share),
        lanes=target.lanes(out.dtype),
    )


@kl.kernel
def _turn(out: list, source: list, boxes: list[kl.Pointer], sizes: list[kl.Value], *, lanes: int) -> None:
    matrices, share, rows, columns = sizes
    count = kl.minimum(share, matrices - kl.task() * share)
    offsets = [kl.local(int64, _MOST_MATRICES) for _ in boxes]
    for listed, places in zip(offsets, boxes):
        list_offsets(listed, places, kl.task() * share, count)
    for number in kl.loop(count):
        to, of = (Matrix(start + listed[number], *strides) for (start, *strides), listed in zip((out, source), offsets))
        pack(to.at, of, rows, columns, lanes)


@kl.kernel
def _clear(out: kl.Pointer, count: kl.Value, *, lanes: int) -> None:
    first = kl.task() * _ELEMENTS_PER_TASK
    for start, length in spans(kl.minimum(count - first, _ELEMENTS_PER_TASK), lanes):
        (out + (first + start)).store(kl.constant(0, out.dtype, length))
