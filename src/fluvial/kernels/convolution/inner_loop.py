"""The innermost loop of a convolution: a register tile whose left-hand operand is reached through a list of offsets."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fluvial.ir import language as kl
from fluvial.kernels.convolution.prefetch import PrefetchQueue
from fluvial.kernels.tile import Matrix, Sums, Tile

_UNROLL = 4


def add_tile(
    block: Matrix,
    starts: Sequence[kl.Pointer],
    offsets: kl.Pointer,
    panel: Matrix,
    steps: kl.Value,
    tile: Tile,
    queue: PrefetchQueue,
    ahead: Callable[[kl.Value, kl.Value], kl.Pointer],
    is_broadcast: bool = True,
) -> None:
    """Add to a tile of `block`. Each step prefetches `ahead(step, offset)`, and every few one line of the queue."""
    sums, lanes = Sums(tile), tile.lanes

    def add_step(step: kl.Value) -> None:
        offset = offsets[step]
        ahead(step, offset).prefetch()
        vectors = [panel.at(step, vector * lanes).load(lanes) for vector in range(tile.vectors)]
        for row, column, cell in sums:
            factor = starts[row][offset] if is_broadcast else (starts[row] + offset + column).load(lanes)
            cell.value = kl.fma(factor, vectors[column // lanes], cell.value)

    # Narrow tiles are rare, and not worth the time to compile them unrolled.
    unrolled: kl.Value | int = 0
    if tile.width == panel.row_stride:
        unrolled = steps & -_UNROLL
        for first in kl.loop(0, unrolled, _UNROLL):
            queue.fetch_one()
            for number in range(_UNROLL):
                add_step(first + number)
    for step in kl.loop(unrolled, steps):
        add_step(step)
    sums.add(block)
    sums.store(block)
