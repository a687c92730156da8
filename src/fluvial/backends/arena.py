"""Places temporaries in one block of memory, so that those never alive together share it."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.ir.kernel import flatten
from fluvial.ir.steps import Launch, Operand, Step, Temporary

_ALIGNMENT, _GPU_ALIGNMENT = 64, 256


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
    taken: list[tuple[int, int, int]] = []  # start, end and death, in order of address
    total, alignment = 0, _GPU_ALIGNMENT if on_gpu else _ALIGNMENT
    for temporary, birth in births.items():
        taken = [entry for entry in taken if entry[2] >= birth]
        size = -(-max(temporary.nbytes, 1) // alignment) * alignment
        start = index = 0
        while index < len(taken) and taken[index][0] - start < size:
            start = taken[index][1]
            index += 1
        taken.insert(index, (start, start + size, deaths[temporary]))
        places[temporary] = start
        total = max(total, start + size)
    return places, total
