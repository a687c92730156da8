"""Matrix products: which method suits a product, and how it is cut into tasks."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step, Table, temporary
from fluvial.ir.target import Target
from fluvial.kernels import few_rows
from fluvial.kernels.batch import batch_item, batch_table, merged_batch
from fluvial.kernels.gemm_block import Block, Method, deepest_panel, scratch_elements, widest_block
from fluvial.kernels.tile import Matrix, Tile, largest_tile, spans

_OUT, _A, _B, _BIAS = range(4)
_ITEMS, _ROWS, _COLUMNS, _DEPTH = range(4)
# In vector multiply-adds, of which one that waits for memory counts as several.
_SMALLEST_TASK, _MEMORY_BOUND = 1 << 15, 12
# Longer sums are made in parts, which keeps their rounding errors small.
_LONGEST_SUM = 1 << 16
_SUMMED_PER_TASK = 1 << 15
_TASKS_PER_CORE = 4


@dataclass(slots=True)
class _Product:
    m: int
    n: int
    k: int
    operands: list[Operand]
    strides: list[tuple[int, ...]]  # of each operand's rows and columns
    batch: list[list[int]]

    def transposed(self) -> _Product:
        """The same work as `out.T = b.T @ a.T`."""
        order = _OUT, _B, _A, _BIAS
        batch = [[size, out, b, a, bias] for size, out, a, b, bias in self.batch]
        strides = [self.strides[number][::-1] for number in order]
        return _Product(self.n, self.m, self.k, [self.operands[number] for number in order], strides, batch)

    def fold_batch(self) -> None:
        """Items that share `b` become further rows, if their layout allows."""
        if not self.batch or self.batch[0][1 + _B]:
            return
        size, *steps = self.batch[0]
        if self.m == 1:
            for number in _OUT, _A, _BIAS:
                self.strides[number] = steps[number], self.strides[number][1]
        elif any(steps[number] != self.m * self.strides[number][0] for number in (_OUT, _A, _BIAS)):
            return
        self.m *= size
        del self.batch[0]


def plan_matmul(target: Target, out: Operand, a: Operand, b: Operand, bias: Operand | None) -> list[Step]:
    """`out = a @ b + bias` for a contiguous `out`. All have one batch shape, and the inputs have any strides."""
    tile, operands = largest_tile(target, out.dtype), [out, a, b, bias or out]
    # A dimension of one element counts as contiguous.
    strides = [tuple(1 if x.shape[dim] == 1 else x.strides[dim] for dim in (-2, -1)) for x in operands]
    batch = merged_batch(operands, len(out.shape) - 2)
    product = _Product(out.shape[-2], out.shape[-1], a.shape[-1], operands, strides, batch)
    product.fold_batch()
    if product.n == 1:
        product = product.transposed()
        product.fold_batch()
    method, product = _choose_method(product, tile.lanes)

    sizes = math.prod(dim[0] for dim in product.batch), product.m, product.n, product.k
    units, counts = _cut(sizes, product.strides[_A], method, tile, target.cores)
    _, rows, columns, depth = map(_largest_share, sizes, counts, units)
    panel_depth = _largest_share(depth, _ceil(depth, deepest_panel(tile)), units[_DEPTH])
    parts = counts[_DEPTH]
    partial_sums = out if parts == 1 else temporary(out.dtype, (parts, out.numel))
    summed = max(_SUMMED_PER_TASK // parts & -tile.lanes, tile.lanes)
    return [
        _multiply.launch(
            [partial_sums, *product.operands[1:]],
            [stride for pair in product.strides for stride in pair],
            batch_table(product.batch),
            Table([*sizes, *units, *counts]),
            int(method),
            panel_depth,
            int(bias is not None),
            tasks=0 if 0 in out.shape else math.prod(counts),
            scratch=scratch_elements(method, rows, columns, depth, panel_depth) * out.dtype.itemsize,
            tile=tile,
        ),
        _add_parts.launch(
            out, partial_sums, parts, out.numel, summed, tasks=(parts > 1) * _ceil(out.numel, summed), lanes=tile.lanes
        ),
    ]


def _choose_method(product: _Product, lanes: int) -> tuple[Method, _Product]:
    """Packing `b` pays only if enough rows use it, and a register tile only if enough columns fill it."""
    is_tall = product.n < product.m
    wide = product.transposed() if is_tall else product
    few, k = wide.m, wide.k
    row_stride, column_stride = wide.strides[_B]
    # Each dot product ends in a sum across lanes, which takes as long as several steps.
    dots_pay = few * (k + 6 * lanes) * 2 <= 3 * lanes * k if is_tall else few * (k + 40 * lanes) <= 6 * lanes * k
    if row_stride == 1 and (dots_pay or (few == 1 and (column_stride != 1 or k > wide.n))):
        return Method.DOT_COLUMNS, wide
    if column_stride == 1 and (few == 1 or (few <= 8 and k >= 16)):
        return Method.COMBINE_ROWS, wide
    return Method.PACKED, product


def _cut(
    sizes: tuple[int, ...], a_strides: tuple[int, ...], method: Method, tile: Tile, cores: int
) -> tuple[tuple[int, ...], list[int]]:
    """For the items, rows, columns and depth: the unit that each is shared out in, and the number of shares."""
    items, m, n, k = sizes
    work = items * max(m, _MEMORY_BOUND) * _ceil(n, tile.lanes) * (k + _MEMORY_BOUND)
    # A power of two divides evenly among most core counts. Smaller blocks repeat more packing, so it grows slowly.
    wanted = 1 << ((work // _SMALLEST_TASK).bit_length() + 2) // 3

    # Cutting one dimension repeats the work on the operand that lacks it. The cheaper that is, the higher its weight.
    if method is Method.PACKED:
        units, weights = (1, tile.rows, tile.width, 4), (0, 10, 20 if a_strides[1] == 1 else 10, 1)
    elif method is Method.DOT_COLUMNS:
        units, weights = (1, 1, few_rows.PADDING, tile.lanes), (0, 0, 256, 1)
    else:
        units, weights = (1, 1, few_rows.PADDING, 8), (0, 0, 1, 8)
    most = [_ceil(size, unit) or 1 for size, unit in zip(sizes, units)]
    fewest = [min(4 * wanted if wanted > 2 else wanted, most[_ITEMS]), 1, 1, _ceil(k, _LONGEST_SUM) or 1]
    fewest[_COLUMNS] = _ceil(n, widest_block(method, tile, m, k)) or 1

    def refined(counts: list[int], wanted: int) -> list[int]:
        while (tasks := math.prod(counts)) < wanted or (tasks % 2 and 1 < tasks < 4 * wanted):
            gain, dim = max((weights[d] * sizes[d] / counts[d] * (counts[d] < most[d]), d) for d in range(4))
            if not gain:
                break
            counts[dim] = min(2 * counts[dim] if tasks < wanted else counts[dim] + 1, most[dim])
        return counts

    counts = refined(fewest.copy(), wanted)
    if method is Method.PACKED and wanted > _TASKS_PER_CORE * cores:
        # Few cores do better on larger blocks. The depth's shares stay, since they alone decide the result's bits.
        fewest[_DEPTH] = most[_DEPTH] = counts[_DEPTH]
        counts = refined(fewest, _TASKS_PER_CORE * cores)
    return units, counts


def _ceil(size: int, divisor: int) -> int:
    return -(-size // divisor)


def _largest_share(size: int, count: int, unit: int) -> int:
    return _ceil(size, count * unit) * unit if size else unit


@kl.kernel
def _multiply(
    starts: list[kl.Pointer],
    strides: list[kl.Value],
    batch: kl.Pointer,
    cuts: kl.Pointer,
    method: kl.Value,
    panel_depth: kl.Value,
    has_bias: kl.Value,
    *,
    tile: Tile,
) -> None:
    ranges, rest = [], kl.task()
    for dim in _COLUMNS, _ROWS, _ITEMS, _DEPTH:
        size, unit, count = cuts[dim], cuts[4 + dim], cuts[8 + dim]
        share, rest, units = rest % count, rest // count, (size + unit - 1) // unit
        first, end = (kl.opaque(kl.minimum(units * edge // count * unit, size)) for edge in (share, share + 1))
        ranges.append((first, end - first))
    (column, columns), (row, rows), (first_item, items), (level, depth) = ranges
    # Each share of the depth sums into its own copy of the output.
    starts[_OUT] += share * cuts[_ITEMS] * cuts[_ROWS] * cuts[_COLUMNS]

    for item in kl.loop(first_item, first_item + items):
        out, a, b, bias = map(Matrix, batch_item(batch, item, starts), strides[::2], strides[1::2])
        operands = out.skip(row, column), a.skip(row, level), b.skip(level, column), bias.skip(row, column)
        Block(*operands, (has_bias != 0) & (level == 0), rows, columns, depth).multiply(method, tile, panel_depth)


@kl.kernel
def _add_parts(
    out: kl.Pointer, parts: kl.Pointer, count: kl.Value, size: kl.Value, per_task: kl.Value, *, lanes: int
) -> None:
    first = kl.task() * per_task
    for offset, width in spans(kl.minimum(per_task, size - first), lanes):
        total = kl.Variable(kl.constant(0, dtypes.float64, width))
        for part in kl.loop(count):
            total.value += (parts + (part * size + first + offset)).load(width).to(dtypes.float64)
        (out + (first + offset)).store(total.value.to(out.dtype))
