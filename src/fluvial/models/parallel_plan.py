"""How a transformer is spread over ranks. A plan gives only placements and sbp, never other arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fluvial import ops
from fluvial.distributed import env, sbp
from fluvial.distributed.placements import placement

if TYPE_CHECKING:
    from fluvial import Tensor


class ParallelPlan:
    """One kind of parallelism over `ranks`, which by default are all those of the job.

    - "none" keeps tensors local.
    - "data" splits the batch.
    - "tensor" splits the attention heads and the hidden units of each block.
    - "pipeline" gives each rank a run of blocks.

    >>> ParallelPlan("tensor")
    ParallelPlan('tensor', ranks=[0])
    """

    KINDS = "none", "data", "tensor", "pipeline"

    def __init__(self, kind: str = "none", ranks: Sequence[int] | None = None) -> None:
        if kind not in self.KINDS:
            raise ValueError(f"ParallelPlan: `kind` must be one of {self.KINDS}, but got {kind!r}.")
        if kind == "none" and ranks is not None:
            raise ValueError("ParallelPlan: 'none' keeps tensors local, so it takes no `ranks`.")
        self.kind = kind
        self.ranks = list(range(env.get_world_size()) if ranks is None else ranks)
        placements = [] if kind == "none" else [placement("cpu", self.ranks)]
        self._stages = [placement("cpu", [rank]) for rank in self.ranks] if kind == "pipeline" else placements
        self._activations = sbp.split(0) if kind == "data" else sbp.broadcast

    def __repr__(self) -> str:
        return "ParallelPlan('none')" if self.kind == "none" else f"ParallelPlan({self.kind!r}, ranks={self.ranks})"

    def _stage(self, layer: int, layers: int) -> placement | None:
        """Where a layer runs."""
        return self._stages[layer * len(self._stages) // layers] if self._stages else None

    def _weight_sbp(self, dim: int | None) -> sbp.sbp:
        """For a parameter whose dimension `dim` runs over heads or hidden units."""
        return sbp.split(dim) if self.kind == "tensor" and dim is not None else sbp.broadcast

    def _pin(self, x: Tensor, stage: placement | None) -> Tensor:
        """Give activations their usual layout, on `stage`. A local `x` is the whole batch, which every rank has."""
        if stage is None:
            return x
        if x.is_local:
            return ops.tensor(x, placement=stage, sbp=self._activations)
        return x.to_global(stage, self._activations)
