"""How a model is spread over ranks. A plan gives only placements and sbp, never other arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fluvial import nn, ops
from fluvial.core.device import CPU, usable
from fluvial.distributed import env, sbp
from fluvial.distributed.placements import placement

if TYPE_CHECKING:
    from fluvial import Tensor


class ParallelPlan:
    """One `kind` of parallelism, or so many ways of each, over `ranks`. By default those are all of the job's.

    - "none" keeps tensors local.
    - "data" splits the batch.
    - "tensor" splits the heads, hidden units and words of the layers in `fluvial.parallel`.
    - "pipeline" gives each stage a run of layers.

    Neighbouring ranks share the tensor parallelism, which talks the most, and the furthest apart form the pipeline.
    `device` is "cpu" or "cuda".

    >>> ParallelPlan("tensor"), ParallelPlan(data=1, tensor=1)
    (ParallelPlan('tensor', ranks=[0]), ParallelPlan(ranks=[0], data=1, tensor=1))
    """

    KINDS = "none", "data", "tensor", "pipeline"

    def __init__(
        self,
        kind: str | None = None,
        ranks: Sequence[int] | None = None,
        *,
        data: int | None = None,
        tensor: int | None = None,
        pipeline: int | None = None,
        device: str = "cpu",
    ) -> None:
        given = {"data": data, "tensor": tensor, "pipeline": pipeline}
        self._sizes = {name: size for name, size in given.items() if size is not None}
        if kind is not None and (kind not in self.KINDS or self._sizes):
            raise ValueError(f"ParallelPlan: pass sizes, or a `kind` out of {self.KINDS}, but got {kind!r}, {given}.")
        self.kind = kind or ("mixed" if self._sizes else "none")
        if self.kind == "none" and ranks is not None:
            raise ValueError("ParallelPlan: 'none' keeps tensors local, so it takes no `ranks`.")
        self.device = usable(device)
        self.ranks = list(range(env.get_world_size()) if ranks is None else ranks)
        sizes = self._sizes or {self.kind: len(self.ranks)}
        are_counts = all(type(size) is int and size > 0 for size in sizes.values())
        if not are_counts or math.prod(sizes.values()) != len(self.ranks):
            raise ValueError(
                f"ParallelPlan: the sizes {sizes} must multiply to the number of ranks, {len(self.ranks)}."
            )
        self._axes: list[str] = [name for name in ("data", "tensor") if name in sizes] or ["replica"]
        meshes = np.reshape(self.ranks, [-1, *(sizes.get(name, 1) for name in self._axes)])
        self._stages = [] if self.kind == "none" else [placement(self.device.type, mesh) for mesh in meshes]

    def __repr__(self) -> str:
        if self._sizes:
            return f"ParallelPlan(ranks={self.ranks}, {', '.join(f'{name}={n}' for name, n in self._sizes.items())})"
        return "ParallelPlan('none')" if self.kind == "none" else f"ParallelPlan({self.kind!r}, ranks={self.ranks})"

    def stages(self, layers: int) -> list[placement | None]:
        """Where each of so many layers runs. None keeps it local."""
        return [self._stages[n * len(self._stages) // layers] if self._stages else None for n in range(layers)]

    def place(self, module: nn.Module, stage: placement | None) -> None:
        """Put `module`'s parameters and buffers on `stage`, in place. Of local ones, the stage's first rank's win.

        A layer's `split_dims` gives, for each parameter that tensor parallelism splits, the dimension.
        """
        for layer in module.modules():
            for name, tensor in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
                dim = getattr(layer, "split_dims", {}).get(name)
                tensor.data, tensor.grad = self._placed(tensor.detach(), stage, dim), None

    def activations(self, x: Tensor, stage: placement | None) -> Tensor:
        """`x` on `stage`, with its first dimension split as the batch is. A local `x` is the whole, on every rank."""
        if stage is None:
            return x if self.device is CPU else x.to(self.device)
        whole = ops.tensor(x, placement=stage, sbp=self._split("data", None)) if x.is_local else x
        return whole.to_global(stage, self._split("data", 0))

    def _placed(self, tensor: Tensor, stage: placement | None, dim: int | None) -> Tensor:
        if stage is None:
            if tensor.is_global:
                tensor = tensor.to_global(placement.all(tensor.device.type), sbp.broadcast).to_local()
            return tensor if self.device is CPU else tensor.to(self.device)
        if tensor.is_local:
            tensor = tensor.to_global(stage, self._split("tensor", None), check_meta=False)
        return tensor.to_global(stage, self._split("tensor", dim))

    def _split(self, axis: str, dim: int | None) -> list[sbp.sbp]:
        """Broadcast, but for `dim` along the mesh axis of that name."""
        return [sbp.split(dim) if name == axis and dim is not None else sbp.broadcast for name in self._axes]
