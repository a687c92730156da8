"""The sorted order of short rows, the first few elements of long ones, and binary search."""

from __future__ import annotations

import math
from typing import Any

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import Operand, Step
from fluvial.ir.target import Target
from fluvial.kernels.batch import batch_item, batch_table, merged_batch

MOST_LEADERS = 64  # each newcomer may push them all along
_LONGEST_COUNTED = 1024
_ELEMENTS_PER_TASK = 1 << 14
_SEARCHES_PER_TASK = 1 << 11


def _key_dtype(source: Operand | kl.Pointer | kl.Value) -> DType:
    return dtypes.int64 if source.dtype.itemsize == 8 else dtypes.int32


def counting_pays(target: Target, source: Operand) -> bool:
    """Counting takes quadratic time. That beats NumPy's sort on short rows, and beats calling it on few elements."""
    length, lanes = source.shape[-1], target.lanes(_key_dtype(source))
    return length <= _LONGEST_COUNTED and (length <= 8 * lanes or source.numel * length <= lanes << 15)


def plan_counting(
    target: Target, out: Operand, source: Operand, descending: bool, start: int, runs: bool
) -> list[Step]:
    """The indices that a stable sort of each row would put at `start` and after, as many as `out`'s rows hold."""
    return _plan_rows(_counting, target, out, source, descending, runs, start)


def plan_leaders(target: Target, out: Operand, source: Operand, descending: bool, runs: bool) -> list[Step]:
    """The indices that a stable sort of each row would put first, as many as `out`'s rows hold."""
    return _plan_rows(_leaders, target, out, source, descending, runs)


def _plan_rows(
    kernel: Any, target: Target, out: Operand, source: Operand, descending: bool, runs: bool, *rest: int
) -> list[Step]:
    length, rows = source.shape[-1], math.prod(out.shape[:-1]) if runs and out.numel else 0
    block = -(-_ELEMENTS_PER_TASK // max(length, 1))
    launch = kernel.launch(
        [out, source],
        [out.strides[-1], source.strides[-1]],
        [out.shape[-1], length],
        batch_table(merged_batch([out, source], len(out.shape) - 1)),
        rows,
        block,
        *rest,
        tasks=-(-rows // block),
        descending=descending,
        lanes=target.lanes(_key_dtype(source)),
    )
    return [launch]


def _key(x: kl.Value, descending: bool) -> kl.Value:
    """An integer that sorts as `x` does, with NaN above all and the two zeros equal."""
    signed = _key_dtype(x)
    largest = 2 ** (8 * signed.itemsize - 1) - 1
    if x.dtype.is_floating_point:
        x = x.to(dtypes.widened(x.dtype))
        bits = x.bitcast(signed)
        key = kl.select(x != x, largest, kl.select(bits < 0, -(bits & largest), bits))
    elif x.dtype.itemsize == signed.itemsize and not x.dtype.is_signed:
        key = x.bitcast(signed) ^ ~largest
    else:
        key = x.to(signed)
    return ~key if descending else key


@kl.kernel
def _counting(
    operands: list[kl.Pointer],
    steps: list[kl.Value],
    lengths: list[kl.Value],
    batch: kl.Pointer,
    rows: kl.Value,
    block: kl.Value,
    start: kl.Value,
    *,
    descending: bool,
    lanes: int,
) -> None:
    """An element's place is the number of others that go before it. No branch depends on the data."""
    (out_step, step), (count, length) = steps, lengths
    key_dtype = _key_dtype(operands[1])
    keys, order = kl.local(key_dtype, _LONGEST_COUNTED), kl.local(dtypes.int64, _LONGEST_COUNTED)
    places = kl.local(key_dtype, _LONGEST_COUNTED)

    def count_places(first: kl.Value) -> None:
        stop = kl.minimum(first + lanes, length)
        own = (keys + first).load(lanes, kl.first_lanes(stop - first, lanes))
        before = kl.Variable(kl.constant(0, key_dtype, lanes))
        for other in kl.loop(first):
            before.value += (own >= keys[other]).to(key_dtype)
        for other in kl.loop(first, stop):
            is_later = kl.constant(range(lanes), key_dtype) > (other - first).to(key_dtype)
            before.value += ((own > keys[other]) | ((own == keys[other]) & is_later)).to(key_dtype)
        for other in kl.loop(stop, length):
            before.value += (own > keys[other]).to(key_dtype)
        (places + first).store(before.value)

    for item in kl.loop(kl.task() * block, kl.minimum((kl.task() + 1) * block, rows)):
        out, row = batch_item(batch, item, operands)
        whole = kl.select(step == 1, length & -lanes, 0)
        for index in kl.loop(0, whole, lanes):
            (keys + index).store(_key((row + index).load(lanes), descending))
        for index in kl.loop(whole, length):
            keys[index] = _key(row[index * step], descending)
        for first in kl.loop(0, length, lanes):
            count_places(first)
        for index in kl.loop(length):
            order[places[index].to(dtypes.int64)] = index
        for place in kl.loop(count):
            out[place * out_step] = order[start + place]


@kl.kernel
def _leaders(
    operands: list[kl.Pointer],
    steps: list[kl.Value],
    lengths: list[kl.Value],
    batch: kl.Pointer,
    rows: kl.Value,
    block: kl.Value,
    *,
    descending: bool,
    lanes: int,
) -> None:
    (out_step, step), (count, length) = steps, lengths
    key_dtype = _key_dtype(operands[1])
    keys, indices = kl.local(key_dtype, MOST_LEADERS + 1) + 1, kl.local(dtypes.int64, MOST_LEADERS)
    keys[-1] = -(2 ** (8 * key_dtype.itemsize - 1))  # no key passes it

    def insert(key: kl.Value, index: kl.Value, last: kl.Value) -> None:
        place = kl.Variable(last)
        with kl.repeat(lambda: key < keys[place.value - 1]):
            keys[place.value], indices[place.value] = keys[place.value - 1], indices[place.value - 1]
            place.value -= 1
        keys[place.value], indices[place.value] = key, index

    def challenge(row: kl.Pointer, start: kl.Value, stop: kl.Value) -> None:
        for index in kl.loop(start, stop):
            key = _key(row[index * step], descending)
            with kl.when(key < keys[count - 1]):
                insert(key, index, count - 1)

    for item in kl.loop(kl.task() * block, kl.minimum((kl.task() + 1) * block, rows)):
        out, row = batch_item(batch, item, operands)
        for index in kl.loop(count):
            insert(_key(row[index * step], descending), index, index)
        # In a long row, most vectors hold nothing that beats the last leader.
        whole = count + kl.select(step == 1, (length - count) & -lanes, 0)
        for start in kl.loop(count, whole, lanes):
            with kl.when(kl.any_lane(_key((row + start).load(lanes), descending) < keys[count - 1])):
                challenge(row, start, start + lanes)
        challenge(row, whole, length)
        for place in kl.loop(count):
            out[place * out_step] = indices[place]


def plan_search(target: Target, out: Operand, sequence: Operand, values: Operand, right: bool) -> list[Step]:
    """Where each of a row of `values` belongs in that row of `sequence`. The rows of `out` are contiguous."""
    operands = [out, sequence, values]
    rows, width = math.prod(out.shape[:-1]), out.shape[-1]
    block = -(-_SEARCHES_PER_TASK // max(width, 1))
    launch = _search.launch(
        operands,  # type: ignore[arg-type]
        [sequence.strides[-1], values.strides[-1]],
        [sequence.shape[-1], width],
        batch_table(merged_batch(operands, len(out.shape) - 1)),
        rows,
        block,
        tasks=-(-rows // block) * -(-width // _SEARCHES_PER_TASK),
        right=right,
        lanes=2 * target.lanes(dtypes.int64),
    )
    return [launch]


@kl.kernel
def _search(
    operands: list[kl.Pointer],
    steps: list[kl.Value],
    lengths: list[kl.Value],
    batch: kl.Pointer,
    rows: kl.Value,
    block: kl.Value,
    *,
    right: bool,
    lanes: int,
) -> None:
    (sequence_step, value_step), (length, width) = steps, lengths
    strips = (width - 1) // _SEARCHES_PER_TASK + 1
    first_row, left = kl.task() // strips * block, kl.task() % strips * _SEARCHES_PER_TASK
    for item in kl.loop(first_row, kl.minimum(first_row + block, rows)):
        out, sequence, values = batch_item(batch, item, operands)
        stop = kl.minimum(left + _SEARCHES_PER_TASK, width)
        for column in kl.loop(left, stop, lanes):
            columns, mask = kl.constant(range(lanes), dtypes.int64) + column, kl.first_lanes(stop - column, lanes)
            places = _bisect(sequence, sequence_step, length, values.gather(columns * value_step, mask), right)
            (out + column).store(places, mask)


def _bisect(sequence: kl.Pointer, step: kl.Value, length: kl.Value, values: kl.Value, right: bool) -> kl.Value:
    """A search in each lane. They take the same number of steps, so no branch depends on the data."""
    low, high = kl.Variable(kl.constant(0, dtypes.int64, values.lanes)), kl.Variable(length.spread(values.lanes))
    longest = kl.Variable(length)
    with kl.repeat(lambda: longest.value > 0):
        middle = (low.value + high.value) >> 1
        pivots = sequence.gather(kl.minimum(middle, length - 1) * step)
        is_before = (pivots > values if right else pivots >= values) | (low.value == high.value)
        low.value, high.value = kl.select(is_before, low.value, middle + 1), kl.select(is_before, middle, high.value)
        longest.value >>= 1
    return low.value
