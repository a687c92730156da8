"""The three kernels that run loop nests.

A task takes a range of each of three axes: the outer kept dimensions, the outer reduced ones, and the innermost one.
`steps` holds the strides of the last, and `kept_dims` and `reduced_dims` are `dims_table`s.

A reduction of one sweep may be shared among `parts` tasks. These save their totals in `partials`. A second launch of
the same kernel, with no elements of its own, absorbs them and stores the outputs.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fluvial.ir import language as kl
from fluvial.ir.nest import Store
from fluvial.kernels.loops.accumulators import ColumnAccumulators, RowAccumulators
from fluvial.kernels.loops.cursor import Cursor
from fluvial.kernels.loops.space import Access, Schedule
from fluvial.kernels.loops.sweep import Emitter, Variant

# How many values a running accumulator takes before it is flushed, which bounds its rounding error.
_BLOCK = 64


class _Range(NamedTuple):
    start: kl.Value
    stop: kl.Value


def _own_ranges(axes: kl.Pointer, count: int) -> list[_Range]:
    """This task's range of each axis. `axes` holds each one's length, share of a task and number of shares."""
    ranges, rest = [], kl.task()
    for axis in range(count):
        length, share, shares = (axes[3 * axis + word] for word in range(3))
        place, rest = (rest, rest) if axis == count - 1 else (rest % shares, rest // shares)
        ranges.append(_Range(place * share, kl.minimum(place * share + share, length)))
    return ranges


@kl.kernel
def pointwise(
    operands: list[kl.Pointer], axes: kl.Pointer, steps: kl.Pointer, kept_dims: kl.Pointer, *, variant: Variant
) -> None:
    emitter = Emitter(variant, Schedule.POINTWISE, operands, steps)
    inner, kept = _own_ranges(axes, 2)
    fixed = emitter.fixed_values()
    row = Cursor(kept_dims, kept.start, [0] * len(variant.accesses))
    for _ in kl.loop(*kept):
        emitter.sweep([*variant.body.stores, *variant.body.unused_checks], row.offsets, *inner, fixed)
        row.advance()


def _pieces(
    run: Cursor, runs: _Range, inner: _Range, accumulators: RowAccumulators
) -> Iterator[tuple[list[kl.Value], kl.Value, kl.Value]]:
    """Loop over a row's runs, in pieces between which `accumulators` are flushed."""
    block, pending = _BLOCK * accumulators.width, kl.Variable(0)
    for _ in kl.loop(*runs):
        if accumulators.rounds:
            for start in kl.loop(*inner, block):
                with kl.when(pending.value >= block):
                    accumulators.flush()
                    pending.value = 0
                stop = kl.minimum(start + block, inner.stop)
                yield run.offsets, start, stop
                # However short a piece is, it adds to some lane.
                pending.value += stop - start + accumulators.width
        else:
            yield run.offsets, *inner
        with kl.when(runs.stop - runs.start > 1):
            run.advance()
    accumulators.flush()


@kl.kernel
def reduce_rows(
    operands: list[kl.Pointer],
    axes: kl.Pointer,
    steps: kl.Pointer,
    kept_dims: kl.Pointer,
    reduced_dims: kl.Pointer,
    partials: kl.Pointer,
    parts_to_save: kl.Value,
    parts_to_absorb: kl.Value,
    *,
    variant: Variant,
) -> None:
    body, emitter = variant.body, Emitter(variant, Schedule.ROWS, operands, steps)
    inner, reduced, kept = _own_ranges(axes, 3)
    fixed, sweeps = emitter.fixed_values(), body.sweeps(variant.output_stores)
    row = Cursor(kept_dims, kept.start, [0] * len(variant.accesses))
    # Whole sweeps leave this cursor where it began, so it is placed once.
    run = Cursor(reduced_dims, reduced.start, [0] * len(variant.accesses))
    for output in kl.loop(*kept):
        known, origins = fixed, row.offsets
        for roots in emitter.phases(sweeps):
            known = emitter.hoist(roots, Access.PER_ROW, origins, known)
            reductions = [root for root in roots if root in body.reductions]
            accumulators = RowAccumulators(body, reductions, emitter.lanes, emitter.unrolling(roots))
            for offsets, start, stop in _pieces(run, reduced, inner, accumulators):
                offsets = [origin + offset for origin, offset in zip(origins, offsets)]
                emitter.sweep(roots, offsets, start, stop, known, accumulators)
            if len(sweeps) == 1:
                with kl.when(parts_to_save > 0):
                    accumulators.save(partials, kl.task())
                    kl.leave()
                for part in kl.loop(parts_to_absorb):
                    accumulators.absorb(partials, output * parts_to_absorb + part)
            known |= {number: accumulators.result(number) for number in reductions}

        known = emitter.hoist(variant.output_stores, Access.PER_ROW, origins, known)
        for number in variant.output_stores:
            store = body.terms[number]
            assert isinstance(store, Store)
            operands[store.operand][origins[store.operand]] = known[store.source].to(body.dtypes[number])
        row.advance()


@kl.kernel
def reduce_columns(
    operands: list[kl.Pointer],
    axes: kl.Pointer,
    steps: kl.Pointer,
    kept_dims: kl.Pointer,
    reduced_dims: kl.Pointer,
    partials: kl.Pointer,
    parts_to_save: kl.Value,
    parts_to_absorb: kl.Value,
    partial_width: kl.Value,
    *,
    variant: Variant,
) -> None:
    body, emitter = variant.body, Emitter(variant, Schedule.COLUMNS, operands, steps)
    inner, reduced, kept = _own_ranges(axes, 3)
    fixed, sweeps = emitter.fixed_values(), body.sweeps(variant.output_stores)
    accumulators = ColumnAccumulators(body, emitter.lanes, *inner)
    plane = Cursor(kept_dims, kept.start, [0] * len(variant.accesses))
    for output in kl.loop(*kept):
        accumulators.clear()
        for roots in emitter.phases(sweeps):
            row = Cursor(reduced_dims, reduced.start, plane.offsets)
            for start in kl.loop(*reduced, _BLOCK):
                for _ in kl.loop(start, kl.minimum(start + _BLOCK, reduced.stop)):
                    emitter.sweep(roots, row.offsets, *inner, fixed, accumulators)
                    row.advance()
                accumulators.flush([root for root in roots if root in body.reductions])
        if len(sweeps) == 1:
            with kl.when(parts_to_save > 0):
                column_shares = axes[2]
                accumulators.save(partials, kl.task() // column_shares, partial_width)
                kl.leave()
            for part in kl.loop(parts_to_absorb):
                accumulators.absorb(partials, output * parts_to_absorb + part, partial_width)
        if variant.output_stores:
            emitter.sweep(variant.output_stores, plane.offsets, *inner, fixed, accumulators)
        plane.advance()
