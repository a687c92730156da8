"""ZeRO: ranks that train the same parameter share out its optimizer state, its gradient, and at last itself.

It is all layout. A parameter's layout says how its gradient is split, and an optimizer's state follows the gradient.
"""

from __future__ import annotations

import math
from typing import Any

from fluvial.autograd.modes import no_grad
from fluvial.core.tensor import Tensor
from fluvial.distributed.env import get_world_size
from fluvial.distributed.layout import Layout, Zero, layout_of, split_from_back
from fluvial.distributed.relayout import in_layout
from fluvial.distributed.sbp import broadcast
from fluvial.optim import Optimizer
from fluvial.optim.optimizer import like_gradient
from fluvial.optim.replayable import ReplayableOptimizer


def enable_zero(
    optimizer: Optimizer, stage: int = 2, *, shard_min_size: int = 1024, shard_restore_level: int = 1
) -> None:
    """Split what `optimizer` keeps for its global parameters, along the first mesh axis on which each is broadcast.

    Stage 1 splits the optimizer's state. Stage 2 also splits gradients while they accumulate, and stage 3 the
    parameters, which each op then gathers for itself. With `shard_restore_level=0`, ops take them as any other split
    tensor instead; levels 1 and 2 are the same. A parameter stays whole if a rank's share would have under
    `shard_min_size` elements.

    >>> layer = flow.nn.Linear(64, 64).to_global(flow.placement.all("cpu"), flow.sbp.broadcast)
    >>> enable_zero(flow.optim.Adam(layer.parameters()), stage=3)
    >>> layer.weight.sbp, layer.bias.sbp
    ((fluvial.sbp.split(dim=0),), (fluvial.sbp.broadcast,))
    """
    check_settings(stage, shard_min_size, shard_restore_level)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"enable_zero: expected an optimizer, but got {type(optimizer).__name__}.")
    parameters = [parameter for parameter in optimizer._all_parameters() if parameter.is_global]
    if not parameters and get_world_size() > 1:
        raise RuntimeError("enable_zero: the parameters are local. Make them global, with `module.to_global`, first.")
    for parameter in parameters:
        layout = _without_zero(layout_of(parameter))
        zero = _shares(parameter, layout, stage, shard_min_size)
        if zero is not None and stage == 3:
            layout = layout.along(zero.axis, zero.sbp)
        lay_out(parameter, layout._replace(zero=zero if stage < 3 or shard_restore_level else None))
    lay_out_state(optimizer)
    # Other optimizers make their state like the parameter, not like the gradient.
    if not isinstance(optimizer, ReplayableOptimizer) and lay_out_state not in optimizer._hooks_for("after_step"):
        optimizer.register_step_post_hook(lay_out_state)


def check_settings(stage: int, shard_min_size: int, shard_restore_level: int) -> None:
    if stage not in (1, 2, 3):
        raise ValueError(f"enable_zero: `stage` must be 1, 2 or 3, but got {stage!r}.")
    if not isinstance(shard_min_size, int) or shard_min_size < 1:
        raise ValueError(f"enable_zero: `shard_min_size` must be a positive integer, but got {shard_min_size!r}.")
    if shard_restore_level not in (0, 1, 2):
        raise ValueError(f"enable_zero: `shard_restore_level` must be 0, 1 or 2, but got {shard_restore_level!r}.")


def _without_zero(layout: Layout) -> Layout:
    return layout if layout.zero is None else layout._replace(zero=None).along(layout.zero.axis, broadcast)


def _shares(parameter: Tensor, layout: Layout, stage: int, least: int) -> Zero | None:
    """Along the first dimension that no other axis splits, or the first of those that the ranks divide."""
    mesh, shape = layout.placement._mesh, parameter._meta.shape
    axis = min(layout.axes_of(broadcast), key=lambda axis: mesh[axis] == 1, default=None)
    if axis is None or math.prod(layout.piece(shape, 0).shape) // mesh[axis] < least:
        return None
    dims = [dim for dim in range(-len(shape), 0) if split_from_back(dim) not in layout.sbp and shape[dim] >= mesh[axis]]
    return Zero(stage, axis, split_from_back(min(dims, key=lambda dim: shape[dim] % mesh[axis] > 0))) if dims else None


@no_grad()
def lay_out(parameter: Tensor, layout: Layout) -> None:
    """Change a parameter's layout in place, and its gradient's."""
    if layout != layout_of(parameter):
        value, gradient = parameter.detach(), parameter.grad
        parameter.data = in_layout(value, layout_of(value).with_sbp(*layout.sbp))
        parameter._meta = parameter._meta.with_layout(layout)  # no op hands on ZeRO's mark for the gradient
        parameter.grad = gradient


@no_grad()
def lay_out_state(optimizer: Optimizer, *hook_arguments: Any) -> None:
    for parameter, entry in optimizer.state.items():
        for name, value in entry.items() if isinstance(parameter, Tensor) and isinstance(entry, dict) else ():
            if isinstance(value, Tensor):
                entry[name] = like_gradient(value, parameter)
