"""Attention's output, by a softmax that is rescaled as each block of keys arrives."""

from __future__ import annotations

import math
import operator
from typing import Any

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Operand, Step
from fluvial.ir.target import Target
from fluvial.kernels import few_rows, maths
from fluvial.kernels.attention import blocks, dropout
from fluvial.kernels.attention.blocks import KEYS, QUERIES, Copy, Scoring, copy_in, finite_shift, product_tile
from fluvial.kernels.attention.dropout import Dropout, Mask
from fluvial.kernels.tile import Index, Matrix, Tile, pack_columns, spans

# A multiply-add that reads its own operand from memory takes as long as this many in a tile.
_MEMORY_BOUND = 4


def plan_attention(
    target: Target,
    out: Operand,
    logsumexp: Operand,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None,
    causal: bool,
    scale: float,
    draws: Operand | None = None,
    rate: float = 0.0,
) -> list[Step]:
    """`out = softmax(scale * q @ k.T + mask) @ v`. A query that sees no key gets zeros, and a `logsumexp` of -inf.

    With `draws`, weights are dropped at `rate`. For each matrix of scores it holds one row: Philox's seed, its stream,
    and the position of the first score.
    """
    tile, items = blocks.attention_tile(target, q.dtype), math.prod(q.shape[:-2])
    (queries, size), (keys, value_size) = q.shape[-2:], v.shape[-2:]
    is_decoding = queries * _MEMORY_BOUND < tile.width and k.strides[-1] == v.strides[-1] == 1 and draws is None
    work = max(keys * (size + value_size), 1) * (queries * _MEMORY_BOUND if is_decoding else max(queries, tile.width))

    per_block = QUERIES
    while per_block > 2 * tile.width and items * queries < blocks.ENOUGH_TASKS * per_block:
        per_block //= 2
    units = items * (queries if is_decoding else -(-queries // per_block))
    per_task = max(blocks.SMALLEST_TASK * units // max(items * work, 1), 1)
    shapes = _decoding_shapes(keys, size, value_size) if is_decoding else _shapes(size, value_size)
    launch = _attend.launch(
        blocks.describe([out, blocks.as_one_row(logsumexp), q, k, v, mask or q, *([draws] if draws else [])]),
        [queries, keys, size, value_size],
        [int(mask is not None), int(causal), float(scale)],
        dropout.arguments(rate) if draws else [],
        int(is_decoding),
        1 if is_decoding else per_block,
        units,
        per_task,
        tasks=-(-units // per_task),
        scratch=blocks.scratch_bytes(shapes, tile),
        tile=tile,
    )
    return [launch]


@kl.kernel
def _attend(
    operands: list[Any],
    sizes: list[kl.Value],
    settings: list[kl.Value],
    dropping: list[kl.Value],
    is_decoding: kl.Value,
    per_block: kl.Value,
    units: kl.Value,
    per_task: kl.Value,
    *,
    tile: Tile,
) -> None:
    per_item = (sizes[0] + per_block - 1) // per_block
    for unit in kl.loop(kl.task() * per_task, kl.minimum((kl.task() + 1) * per_task, units)):
        out, logsumexp, q, k, v, mask, *draws = blocks.matrices(operands, unit // per_item)
        first = unit % per_item * per_block
        own = [
            out._replace(column_stride=1).skip(first),
            logsumexp.skip(0, first),
            q.skip(first),
            k,
            v,
            mask.skip(first),
        ]
        own_sizes = [kl.minimum(per_block, sizes[0] - first), *sizes[1:]]
        if draws:
            _attend_block(own, own_sizes, first, Scoring(*settings), Dropout.of(draws[0], sizes[1], dropping), tile)
            continue
        with kl.when(is_decoding != 0):
            _attend_one_query(own, own_sizes, first, Scoring(*settings), tile)
        with kl.otherwise():
            _attend_block(own, own_sizes, first, Scoring(*settings), None, tile)


def _shapes(size: Index, value_size: Index) -> list[tuple[Index, Index]]:
    query_side = [(size, QUERIES), (value_size, QUERIES), (2, QUERIES), (QUERIES, value_size)]
    return [*query_side, (KEYS, size), (KEYS, value_size), (KEYS, QUERIES)]


def _attend_block(
    operands: list[Matrix], sizes: list[kl.Value], first: kl.Value, scoring: Scoring, drop: Dropout | None, tile: Tile
) -> None:
    out, logsumexp, q, k, v, mask = operands
    queries, all_keys, size, value_size = sizes
    q_t, out_t, statistics, result, k_block, v_block, scores = blocks.scratch_matrices(_shapes(size, value_size), tile)
    largest, total, lanes = statistics.at(0), statistics.at(1), tile.lanes

    blocks.fill_zeros(out_t, value_size, queries, tile)
    for query in kl.loop(0, QUERIES, lanes):
        (largest + query).store(kl.constant(-math.inf, tile.dtype, lanes))
        (total + query).store(blocks.zeros(tile))

    seen = scoring.visible(all_keys, first + queries - 1)
    for start in kl.loop(0, seen, KEYS):
        block_keys = kl.minimum(KEYS, seen - start)
        copies = [
            Copy(q_t, q.T, size, kl.select(start == 0, queries, 0)),
            Copy(k_block, k.skip(start), block_keys, size),
            Copy(v_block, v.skip(start), block_keys, value_size),
            Copy(scores, mask.T.skip(start), block_keys, queries * scoring.has_mask),
        ]
        copy_in(copies, tile)
        for query in kl.loop(0, queries, tile.width):
            lead = first + query - start
            keys = scoring.visible(block_keys, lead + tile.width - 1)
            with kl.when(keys > 0):
                # Without a mask to hold, one panel serves all queries, and stays in the nearest cache.
                weights = scores.skip(0, query * scoring.has_mask)
                scoring.score(weights, k_block, q_t.skip(0, query), keys, size, lead, tile)
                kept = drop.panel(first + query, start, keys, tile) if drop else None
                rescales = _update_softmax(weights, keys, largest + query, total + query, kept, tile)
                for feature in kl.loop(0, value_size, tile.rows):
                    for row, column, cell in product_tile(v_block.T, weights, feature, value_size, keys, tile):
                        place = out_t.at(feature + row, query + column)
                        place.store(kl.fma(place.load(lanes), rescales[column // lanes], cell.value))

    for query in kl.loop(0, queries, lanes):
        inverse, logarithm = _finish_softmax((largest + query).load(lanes), (total + query).load(lanes))
        (largest + query).store(logarithm)
        for feature in kl.loop(value_size):
            out_t.at(feature, query).store(out_t.at(feature, query).load(lanes) * inverse)
    pack_columns(result.at, out_t.T, queries, value_size, lanes)
    for query in kl.loop(queries):
        logsumexp.at(0, query).store(largest[query])
        for feature, count in spans(value_size, lanes):
            out.at(query, feature).store(result.at(query, feature).load(count))


def _update_softmax(
    scores: Matrix, keys: kl.Value, largest: kl.Pointer, total: kl.Pointer, kept: Mask | None, tile: Tile
) -> list[kl.Value]:
    """Turn scores into weights, and return the factors that bring earlier weights to the same scale."""
    lanes, columns = tile.lanes, range(0, tile.width, tile.lanes)
    peaks = [kl.Variable((largest + column).load(lanes)) for column in columns]
    for key in kl.loop(keys):
        for column, peak in zip(columns, peaks):
            peak.value = kl.maximum(scores.at(key, column).load(lanes), peak.value)

    shifts, sums = [finite_shift(peak.value) for peak in peaks], [kl.Variable(blocks.zeros(tile)) for _ in columns]
    for key in kl.loop(keys):
        for column, shift, block_total in zip(columns, shifts, sums):
            weight = maths.exp_nonpositive(scores.at(key, column).load(lanes) - shift)
            scores.at(key, column).store(weight * kept.factors(key, column) if kept else weight)
            block_total.value += weight

    rescales = [maths.exp_nonpositive((largest + column).load(lanes) - shift) for column, shift in zip(columns, shifts)]
    for column, peak, rescale, block_total in zip(columns, peaks, rescales, sums):
        (largest + column).store(peak.value)
        (total + column).store(kl.fma((total + column).load(lanes), rescale, block_total.value))
    return rescales


def _finish_softmax(largest: kl.Value, total: kl.Value) -> tuple[kl.Value, kl.Value]:
    """The factor that normalises the weights, and the logsumexp."""
    return kl.select(total == 0, 0, 1 / total), largest + maths.log(total)


def _decoding_shapes(keys: Index, size: Index, value_size: Index) -> list[tuple[Index, Index]]:
    return [(1, size), (1, keys + few_rows.PADDING), (1, value_size + few_rows.PADDING)]


def _attend_one_query(
    operands: list[Matrix], sizes: list[kl.Value], position: kl.Value, scoring: Scoring, tile: Tile
) -> None:
    """Keys and values have contiguous rows, which are read once, where they lie."""
    out, logsumexp, q, k, v, mask = operands
    _, all_keys, size, value_size = sizes
    query, scores, result = blocks.scratch_matrices(_decoding_shapes(all_keys, size, value_size), tile)
    keys, lanes = scoring.visible(all_keys, position), tile.lanes

    for feature in kl.loop(size):
        query.start[feature] = q.at(0, feature).load()
    few_rows.dot_columns(scores, query, k._replace(column_stride=1).T, 1, keys, size, lanes, heights=(1,))

    peak = kl.Variable(kl.constant(-math.inf, tile.dtype, lanes))
    for key in kl.loop(0, keys, lanes):
        is_real = kl.first_lanes(keys - key, lanes)
        score = kl.Variable(scores.at(0, key).load(lanes) * scoring.scale.to(tile.dtype))
        with kl.when(scoring.has_mask != 0):
            score.value += mask.at(0, key).gather(kl.constant(range(lanes), int64) * mask.column_stride, is_real)
        score.value = kl.select(is_real, score.value, -math.inf)
        scores.at(0, key).store(score.value)
        peak.value = kl.maximum(score.value, peak.value)
    largest, total = kl.fold_lanes(peak.value, kl.maximum), kl.Variable(blocks.zeros(tile))
    for key in kl.loop(0, keys, lanes):
        weight = maths.exp_nonpositive(scores.at(0, key).load(lanes) - finite_shift(largest))
        scores.at(0, key).store(weight)
        total.value += weight

    few_rows.combine_rows(result, scores, v._replace(column_stride=1), 1, value_size, keys, lanes)
    inverse, logarithm = _finish_softmax(largest, kl.fold_lanes(total.value, operator.add))
    logsumexp.start.store(logarithm)
    for feature, count in spans(value_size, lanes):
        out.at(0, feature).store(result.at(0, feature).load(count) * inverse)
