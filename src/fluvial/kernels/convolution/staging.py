"""Copies that put an operand in the form that a contraction reads: padded with zeros, or with another dim innermost."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Operand, Step, choose, contiguous_strides, temporary
from fluvial.ir.target import Target
from fluvial.kernels.boxes import box, list_offsets, unpack
from fluvial.kernels.tile import Matrix, spans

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
    copy, count = _laid_out(target, image, shape, inner)
    is_needed = source.shape != shape or inner is not None
    steps = [plan_clear(target, copy, count), plan_copy(target, crop(copy, starts, sizes), source)]
    return choose(is_needed, steps, []), copy if is_needed else source


def turned(target: Target, operand: Operand, inner: int) -> tuple[list[Step], Operand]:
    """A copy that is contiguous along the dim `inner`, which is stored in whole vectors."""
    copy, _ = _laid_out(target, operand, operand.shape, inner)
    return [plan_copy(target, copy, operand)], copy


def plan_clear(target: Target, dense: Operand, count: int) -> Step:
    return _clear.launch(dense, count, tasks=-(-count // _ELEMENTS_PER_TASK), lanes=target.lanes(dense.dtype))


def _laid_out(target: Target, like: Operand, shape: Sequence[int], inner: int | None) -> tuple[Operand, int]:
    """A temporary of `shape`, and the elements that it takes up."""
    if inner is None:
        return temporary(like.dtype, shape), math.prod(shape)
    lanes = target.lanes(like.dtype)
    stored = (*shape[:inner], *shape[inner + 1 :], -(-shape[inner] // lanes) * lanes)
    *strides, _ = contiguous_strides(stored)
    strides.insert(inner, 1)
    return temporary(like.dtype, stored).view(shape, strides), math.prod(stored)


def plan_copy(target: Target, out: Operand, source: Operand) -> Step:
    """Copy as a stack of matrices, whose rows are the densest dim of `out`, and whose columns that of `source`."""
    dims: list[tuple[int, int, int]] = []
    for size, to, of in sorted(zip(out.shape, out.strides, source.strides), key=lambda dim: -dim[1]):
        if dims and dims[-1][1:] == (size * to, size * of):
            dims[-1] = dims[-1][0] * size, to, of
        elif size != 1:
            dims.append((size, to, of))
    densest = [dim for dim in dims if dim[2] == 1]
    columns = dims.pop(dims.index(densest[-1])) if densest else (1, 0, 0)
    rows = dims.pop() if dims else (1, 0, 0)
    matrices = math.prod(dim[0] for dim in dims) if out.numel else 0
    share = min(-(-_ELEMENTS_PER_TASK // max(rows[0] * columns[0], 1)), _MOST_MATRICES)
    return _copy.launch(
        [out, rows[1], columns[1]],
        [source, rows[2], columns[2]],
        [box((dim[0], dim[word]) for dim in dims) for word in (1, 2)],
        [matrices, share, rows[0], columns[0]],
        tasks=-(-matrices // share),
        lanes=target.lanes(out.dtype),
    )


@kl.kernel
def _copy(out: list, source: list, boxes: list[kl.Pointer], sizes: list[kl.Value], *, lanes: int) -> None:
    matrices, share, rows, columns = sizes
    count = kl.minimum(share, matrices - kl.task() * share)
    offsets = [kl.local(int64, _MOST_MATRICES) for _ in boxes]
    for listed, places in zip(offsets, boxes):
        list_offsets(listed, places, kl.task() * share, count)
    for number in kl.loop(count):
        to, of = (Matrix(start + listed[number], *strides) for (start, *strides), listed in zip((out, source), offsets))
        unpack(to, of, rows, columns, lanes)


@kl.kernel
def _clear(out: kl.Pointer, count: kl.Value, *, lanes: int) -> None:
    first = kl.task() * _ELEMENTS_PER_TASK
    for start, length in spans(kl.minimum(count - first, _ELEMENTS_PER_TASK), lanes):
        (out + (first + start)).store(kl.constant(0, out.dtype, length))
