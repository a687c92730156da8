"""Cutting a product into tasks, and adding up the results of those that shared its depth."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step
from fluvial.ir.target import Target
from fluvial.kernels.tile import spans

_SUMS_PER_TASK = 4096


def wanted_tasks(products: int) -> int:
    """Smaller tasks repeat more packing, so beyond the first few they must be large."""
    return max(min(products >> 19, 16), min(products >> 25, 128))


def even_share(total: int, most: int, unit: int) -> int:
    """A block size, in whole units, that cuts `total` into the fewest equal blocks of about `most` at most."""
    units = max(-(-total // unit), 1)
    return -(-units // -(-units * unit // most)) * unit


def digits(number: kl.Value, bases: Sequence[kl.Value]) -> list[kl.Value]:
    """`number` in a mixed radix, least significant digit first."""
    found = []
    for base in bases:
        found.append(number % base)
        number //= base
    return found


def plan_slice_sum(target: Target, out: Operand, sums: Operand, slices: int) -> Step:
    """Add up contiguous copies of `out`. If there is one slice, it is `out` itself."""
    tasks = -(-out.numel // _SUMS_PER_TASK) if slices > 1 else 0
    return _add_slices.launch(out, sums, slices, out.numel, tasks=tasks, lanes=target.lanes(out.dtype))


@kl.kernel
def _add_slices(out: kl.Pointer, slices: kl.Pointer, count: kl.Value, size: kl.Value, *, lanes: int) -> None:
    first = kl.task() * _SUMS_PER_TASK
    for start, length in spans(kl.minimum(size - first, _SUMS_PER_TASK), 4 * lanes):
        total = kl.Variable(kl.constant(0, out.dtype, length))
        for number in kl.loop(count):
            total.value += (slices + (number * size + first + start)).load(length)
        (out + (first + start)).store(total.value)
