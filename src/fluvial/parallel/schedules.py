"""The order in which a rank runs the forward and backward passes of its micro-batches."""

from __future__ import annotations

import contextlib
import graphlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributed.env import get_rank
from fluvial.distributed.stages import Move, watching_moves
from fluvial.distributed.transport import in_lane
from fluvial.parallel import micro_batches

T = TypeVar("T")


@contextlib.contextmanager
def no_sync(enabled: bool = True) -> Iterator[None]:
    """Backward passes in this block leave each `grad` a partial sum. The first one after it adds up the totals.

    From stage 2 on, ZeRO keeps no whole gradients, so it goes on reducing each time.

    >>> x = flow.ones(2, placement=flow.placement.all("cpu"), sbp=flow.sbp.broadcast, requires_grad=True)
    >>> with no_sync():
    ...     x.sum().backward()
    >>> x.sum().backward()
    >>> x.grad.tolist()
    [2.0, 2.0]
    """
    outer, state.defers_reduction = state.defers_reduction, state.defers_reduction or bool(enabled)
    try:
        yield
    finally:
        state.defers_reduction = outer


def accumulate_gradients(loss_of: Callable[..., Tensor], *batch: Any, steps: int) -> Tensor:
    """Cut `batch` into `steps` micro-batches, and add the gradient of their mean loss to each `grad`.

    `loss_of` takes a micro-batch, and returns its loss without calling `backward`. If it passes tensors from placement
    to placement, those work as a pipeline. Returns the losses.

    >>> w = flow.ones((), requires_grad=True)
    >>> accumulate_gradients(lambda x: (w * x).sum(), flow.tensor([1.0, 3.0]), steps=2), w.grad
    (tensor([1., 3.]), tensor(2.))
    """
    if type(steps) is not int or steps < 1:
        raise ValueError(f"accumulate_gradients: `steps` must be a positive integer, but got {steps!r}.")
    if state.recorder is not None:
        raise RuntimeError("accumulate_gradients: it cannot be compiled as a whole. Compile `loss_of` instead.")

    def forward(part: Sequence[Any]) -> tuple[Tensor, Tensor]:
        loss = loss_of(*part)
        if not isinstance(loss, Tensor):
            raise TypeError(f"accumulate_gradients: `loss_of` must return a tensor, not {type(loss).__name__}.")
        return loss.detach(), loss / steps

    parts = micro_batches.split(batch, steps, "accumulate_gradients")
    return micro_batches.joined(interleave(parts, forward, Tensor.backward))


def interleave(
    parts: Sequence[Any], forward: Callable[[Any], tuple[Any, T]], backward: Callable[[T], None]
) -> list[Any]:
    """One forward, one backward (1F1B). `forward` gives a result, and what `backward` takes. Returns the results.

    A stage first runs one forward pass for each stage after it, so it never keeps the activations of more than that.
    """
    results: list[Any] = []
    waiting: deque[T] = deque()

    def run_forward(part: Any) -> None:
        with in_lane(2 * len(results)):
            result, pending = forward(part)
        results.append(result)
        waiting.append(pending)

    def run_backward() -> None:
        number = len(results) - len(waiting)
        with in_lane(2 * number + 1), no_sync(number + 1 < len(parts)):
            backward(waiting.popleft())

    with watching_moves() as moves:
        run_forward(parts[0])
    lead = stages_after(get_rank(), moves)
    for part in parts[1:]:
        if lead is not None and len(waiting) > lead:
            run_backward()
        run_forward(part)
    while waiting:
        run_backward()
    return results


def stages_after(rank: int, moves: set[Move]) -> int | None:
    """The longest chain of moves from `rank`'s stage.

    None if stages share ranks, or pass tensors in a circle. Ranks could then wait for each other if their orders
    differed, so all run every forward pass before any backward pass.
    """
    stages = {stage for move in moves for stage in move}
    if any(not a.isdisjoint(b) for a, b in itertools.combinations(stages, 2)):
        return None
    later = {stage: [to for origin, to in moves if origin == stage] for stage in stages}
    depths: dict[frozenset[int], int] = {}
    try:
        for stage in graphlib.TopologicalSorter(later).static_order():
            depths[stage] = max((depths[to] + 1 for to in later[stage]), default=0)
    except graphlib.CycleError:
        return None
    return next((depth for stage, depth in depths.items() if rank in stage), 0)
