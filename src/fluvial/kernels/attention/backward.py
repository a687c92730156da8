"""Attention's gradients, from weights that are recomputed block by block.

A pair of blocks adds to the gradients of both its queries and its keys. So a small batch, to be shared among threads
without races, runs in rounds: each task keeps its blocks of queries, and passes its blocks of keys on.
"""

from __future__ import annotations

import math
from typing import Any

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step
from fluvial.ir.target import Target
from fluvial.kernels import maths
from fluvial.kernels.attention import blocks, dropout
from fluvial.kernels.attention.blocks import KEYS, QUERIES, Copy, Scoring, copy_in, finite_shift, product_tile
from fluvial.kernels.attention.dropout import Dropout
from fluvial.kernels.tile import Index, Matrix, Tile, either, pack_columns, spans, write_rows

_EXACT_LOGSUMEXP = 1000  # up to this, float32 rounds it by less than 1e-4


def plan_attention_grad(
    target: Target,
    dq: Operand,
    dk: Operand,
    dv: Operand,
    grad: Operand,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None,
    out: Operand,
    logsumexp: Operand,
    causal: bool,
    scale: float,
    draws: Operand | None = None,
    rate: float = 0.0,
) -> list[Step]:
    """The gradients of `plan_attention`'s `out` with respect to `q`, `k` and `v`."""
    tile, items = blocks.attention_tile(target, q.dtype), math.prod(q.shape[:-2])
    (queries, size), (keys, value_size) = q.shape[-2:], v.shape[-2:]
    rounds = max(min(blocks.ENOUGH_TASKS // max(items, 1), queries // QUERIES, keys // KEYS), 1)
    rounds = 1 << (rounds.bit_length() - 1)
    per_task = max(blocks.SMALLEST_TASK // max(max(queries, tile.width) * keys * (3 * size + 2 * value_size), 1), 1)
    saved = [out, blocks.as_one_row(logsumexp), *([draws] if draws else [])]
    operands = blocks.describe([dq, dk, dv, grad, q, k, v, mask or q, *saved])
    return [
        _attend_backward.launch(
            operands,
            [queries, keys, size, value_size],
            [int(mask is not None), int(causal), float(scale)],
            dropout.arguments(rate) if draws else [],
            turn,
            rounds,
            items * rounds,
            per_task,
            tasks=-(-items * rounds // per_task),
            scratch=blocks.scratch_bytes(_shapes(size, value_size), tile),
            tile=tile,
        )
        for turn in range(rounds)
    ]


@kl.kernel
def _attend_backward(
    operands: list[Any],
    sizes: list[kl.Value],
    settings: list[kl.Value],
    dropping: list[kl.Value],
    turn: kl.Value,
    rounds: kl.Value,
    units: kl.Value,
    per_task: kl.Value,
    *,
    tile: Tile,
) -> None:
    all_queries, all_keys, size, value_size = sizes
    scoring, work = Scoring(*settings), _Workspace(size, value_size, tile)
    for unit in kl.loop(kl.task() * per_task, kl.minimum((kl.task() + 1) * per_task, units)):
        matrices = blocks.matrices(operands, unit // rounds)
        dq, dk, dv = (matrix._replace(column_stride=1) for matrix in matrices[:3])
        grad, q, k, v, mask, out, logsumexp, *draws = matrices[3:]
        drop = Dropout.of(draws[0], all_keys, dropping) if draws else None
        first_key = (unit + turn) % rounds * KEYS

        for start in kl.loop(first_key, kl.select(turn == 0, all_keys, 0), rounds * KEYS):
            for key in kl.loop(start, kl.minimum(start + KEYS, all_keys)):
                for gradient, length in (dk, size), (dv, value_size):
                    for feature, count in spans(length, tile.lanes):
                        gradient.at(key, feature).store(kl.constant(0, tile.dtype, count))

        for first in kl.loop(unit % rounds * QUERIES, all_queries, rounds * QUERIES):
            queries = kl.minimum(QUERIES, all_queries - first)
            work.load_queries(q.skip(first), grad.skip(first), out.skip(first), logsumexp.skip(0, first), queries)
            seen = scoring.visible(all_keys, first + queries - 1)
            with kl.when((scoring.has_mask != 0) & work.has_rounded_totals(queries)):
                work.recount(scoring, k, v, mask.skip(first), first, queries, seen)
            for start in kl.loop(first_key, seen, rounds * KEYS):
                keys, lead = kl.minimum(KEYS, seen - start), first - start
                work.load_keys(k.skip(start), v.skip(start), mask.skip(first, start), keys, queries * scoring.has_mask)
                for query in kl.loop(0, queries, tile.width):
                    work.differentiate_scores(scoring, drop, first, query, start, keys)
                work.add_to_keys(scoring, dk.skip(start), dv.skip(start), keys, queries, lead)
            work.write_dq(dq.skip(first), queries, adds=turn > 0)


def _shapes(size: Index, value_size: Index) -> list[tuple[Index, Index]]:
    transposed = [(size, QUERIES), (value_size, QUERIES), (size + value_size, QUERIES), (3, QUERIES)]
    upright = [(QUERIES, size), (QUERIES, value_size), (KEYS, size), (KEYS, value_size)]
    return [*transposed, *upright, (KEYS, QUERIES), (KEYS, QUERIES)]


class _Workspace:
    """One block of queries and one of keys, in scratch. Names that end in `_t` have a column for each query."""

    def __init__(self, size: kl.Value, value_size: kl.Value, tile: Tile) -> None:
        self.size, self.value_size, self.tile = size, value_size, tile
        matrices = list(blocks.scratch_matrices(_shapes(size, value_size), tile))
        self.q_t, self.grad_t, self.dq_t, self.statistics = matrices[:4]
        self.q, self.grad, self.k, self.v, self.weights_t, self.dscores_t = matrices[4:]

    def load_queries(self, q: Matrix, grad: Matrix, out: Matrix, logsumexp: Matrix, queries: kl.Value) -> None:
        """The statistics are each query's logsumexp, and the weighted mean of its weights' gradients."""
        tile, out_t = self.tile, self.dq_t  # borrowed until it is zeroed
        copies = [
            Copy(self.q, q, queries, self.size),
            Copy(self.q_t, self.q.T, self.size, queries),
            Copy(self.grad, grad, queries, self.value_size),
            Copy(self.grad_t, self.grad.T, self.value_size, queries),
            Copy(out_t, out.T, self.value_size, queries),
            Copy(self.statistics, logsumexp, 1, queries),
        ]
        copy_in(copies, tile)
        for query in kl.loop(0, (queries + tile.width - 1) & -tile.width, tile.lanes):
            mean = kl.Variable(blocks.zeros(tile))
            for feature in kl.loop(self.value_size):
                left, right = (matrix.at(feature, query).load(tile.lanes) for matrix in (self.grad_t, out_t))
                mean.value = kl.fma(left, right, mean.value)
            self.statistics.at(1, query).store(mean.value)
        blocks.fill_zeros(self.dq_t, self.size, queries, tile)

    def load_keys(self, k: Matrix, v: Matrix, mask: Matrix, keys: kl.Value, masked_queries: kl.Value) -> None:
        copies = [
            Copy(self.k, k, keys, self.size),
            Copy(self.v, v, keys, self.value_size),
            Copy(self.weights_t, mask.T, keys, masked_queries),
        ]
        copy_in(copies, self.tile)

    def has_rounded_totals(self, queries: kl.Value) -> kl.Value:
        """Whether a logsumexp is too large to hold the logarithm of its sum, as when a mask of -1e9 hides all keys."""
        found = kl.Variable(kl.constant(False, dtypes.bool))
        for query in kl.loop(queries):
            size = abs(self.statistics.at(0, query).load())
            found.value |= (size > _EXACT_LOGSUMEXP) & (size < math.inf)
        return found.value

    def recount(
        self, scoring: Scoring, k: Matrix, v: Matrix, mask: Matrix, first: kl.Value, queries: kl.Value, seen: kl.Value
    ) -> None:
        """Sum each query's weights, and divide its gradient by that. All that follows is linear in their product."""
        tile, lanes, totals = self.tile, self.tile.lanes, self.statistics.skip(2)
        blocks.fill_zeros(totals, kl.constant(1, dtypes.int64), queries, tile)
        for start in kl.loop(0, seen, KEYS):
            block_keys = kl.minimum(KEYS, seen - start)
            self.load_keys(k.skip(start), v.skip(start), mask.skip(0, start), block_keys, queries)
            for query in kl.loop(0, queries, tile.width):
                lead = first - start + query
                keys = scoring.visible(block_keys, lead + tile.width - 1)
                with kl.when(keys > 0):
                    weights = self.weights_t.skip(0, query)
                    scoring.score(weights, self.k, self.q_t.skip(0, query), keys, self.size, lead, tile)
                    for column in kl.loop(query, query + tile.width, lanes):
                        shift, total = finite_shift(self.statistics.at(0, column).load(lanes)), totals.at(0, column)
                        for key in kl.loop(keys):
                            weight = maths.exp_nonpositive(self.weights_t.at(key, column).load(lanes) - shift)
                            total.store(total.load(lanes) + weight)
        for query in kl.loop(queries):
            excess = totals.at(0, query).load()
            factor = kl.select(excess == 0, 1, 1 / excess)
            self.statistics.at(1, query).store(self.statistics.at(1, query).load() * factor)
            for feature in kl.loop(self.value_size):
                for place in self.grad.at(query, feature), self.grad_t.at(feature, query):
                    place.store(place.load() * factor)

    def differentiate_scores(
        self,
        scoring: Scoring,
        drop: Dropout | None,
        first_query: kl.Value,
        query: kl.Value,
        first_key: kl.Value,
        block_keys: kl.Value,
    ) -> None:
        """For one tile's width of queries: their weights, their scores' gradients, and what those add to `dq`."""
        tile, lanes, lead = self.tile, self.tile.lanes, first_query + query - first_key
        weights, dscores, statistics = (x.skip(0, query) for x in (self.weights_t, self.dscores_t, self.statistics))
        keys = scoring.visible(block_keys, lead + tile.width - 1)
        with kl.when(keys > 0):
            scoring.score(weights, self.k, self.q_t.skip(0, query), keys, self.size, lead, tile)
            shifts = {at: finite_shift(statistics.at(0, at).load(lanes)) for at in range(0, tile.width, lanes)}
            for key in kl.loop(keys):
                for column, shift in shifts.items():
                    weights.at(key, column).store(maths.exp_nonpositive(weights.at(key, column).load(lanes) - shift))
            kept = drop.panel(first_query + query, first_key, keys, tile) if drop else None
            for key in kl.loop(0, keys, tile.rows):
                dweights = product_tile(self.v, self.grad_t.skip(0, query), key, keys, self.value_size, tile)
                for row, column, cell in dweights:
                    weight = weights.at(key + row, column).load(lanes)
                    if kept:
                        factors = kept.factors(key + row, column)
                        cell.value *= factors
                        weights.at(key + row, column).store(weight * factors)
                    weight *= scoring.scale.to(tile.dtype)
                    dscores.at(key + row, column).store(weight * (cell.value - statistics.at(1, column).load(lanes)))
            for feature in kl.loop(0, self.size, tile.rows):
                sums = product_tile(self.k.T, dscores, feature, self.size, keys, tile)
                sums.add(self.dq_t.skip(feature, query))
                sums.store(self.dq_t.skip(feature, query))

    def add_to_keys(
        self, scoring: Scoring, dk: Matrix, dv: Matrix, keys: kl.Value, queries: kl.Value, lead: kl.Value
    ) -> None:
        tile = self.tile
        edge = Matrix(kl.local(tile.dtype, tile.rows * tile.width), tile.width)
        for which in kl.loop(2):  # at run time, to halve the code
            pairs = (dk, dv), (self.dscores_t, self.weights_t), (self.q, self.grad)
            out, left, right = (either(which == 0, *pair) for pair in pairs)
            size = kl.select(which == 0, self.size, self.value_size)
            for key in kl.loop(0, keys, tile.rows):
                unseeing = kl.maximum(key - lead, 0) * scoring.causal
                for feature in kl.loop(0, size, tile.width):
                    a, b, place = left.skip(0, unseeing), right.skip(unseeing, feature), out.skip(key, feature)
                    for row in range(tile.rows):  # with heads side by side, the rows are far apart
                        place.at(row).prefetch()
                    sums = product_tile(a, b, key, keys, queries - unseeing, tile)
                    rows, columns = kl.minimum(tile.rows, keys - key), kl.minimum(tile.width, size - feature)
                    with kl.when((rows == tile.rows) & (columns == tile.width)):
                        sums.add(place)
                        sums.store(place)
                    with kl.otherwise():
                        sums.store(edge)
                        write_rows(place, edge, rows, columns, tile.lanes, place, kl.constant(True, dtypes.bool))

    def write_dq(self, dq: Matrix, queries: kl.Value, adds: kl.Value) -> None:
        pack_columns(self.q.at, self.dq_t.T, queries, self.size, self.tile.lanes)
        write_rows(dq, self.q, queries, self.size, self.tile.lanes, dq, adds)
