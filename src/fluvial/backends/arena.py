"""Places temporaries in one block of memory, so that those never alive together share it."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Sequence

from fluvial.ir.kernel import flatten
from fluvial.ir.steps import Launch, Operand, Step, Temporary

_ALIGNMENT, _GPU_ALIGNMENT = 64, 256
_ENDLESS = 1 << 128


def place_temporaries(steps: Sequence[Step], on_gpu: bool = False) -> tuple[dict[Temporary, int], int]:
    """Each temporary's offset, by first fit in order of birth, and the bytes that they need in all."""
    births: dict[Temporary, int] = {}
    deaths: dict[Temporary, int] = {}
    for time, step in enumerate(steps):
        if isinstance(step, Launch) and not step.tasks:
            continue
        for arg in flatten(step.args) if isinstance(step, Launch) else step.operands:
            if isinstance(arg, Operand) and isinstance(arg.buffer, Temporary) and arg.buffer.on_gpu == on_gpu:
                births.setdefault(arg.buffer, time)
                deaths[arg.buffer] = time

    places: dict[Temporary, int] = {}
    alive: list[tuple[int, int, int]] = []  # a heap of deaths, each with a start and an end
    gaps = [(0, _ENDLESS)]  # in order of address
    total, alignment = 0, _GPU_ALIGNMENT if on_gpu else _ALIGNMENT
    for temporary, birth in births.items():
        while alive and alive[0][0] < birth:
            _release(gaps, *heapq.heappop(alive)[1:])
        size = -(-max(temporary.nbytes, 1) // alignment) * alignment
        index, (start, end) = next((index, gap) for index, gap in enumerate(gaps) if gap[1] - gap[0] >= size)
        gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
        heapq.heappush(alive, (deaths[temporary], start, start + size))
        places[temporary] = start
        total = max(total, start + size)
    return places, total


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    index = bisect.bisect(gaps, (start, end))
    if gaps[index][0] == end:
        end = gaps.pop(index)[1]
    if index and gaps[index - 1][1] == start:
        index -= 1
        start = gaps.pop(index)[0]
    gaps.insert(index, (start, end))
