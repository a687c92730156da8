"""A module's settings inside an `nn.Graph`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fluvial.core import trees
from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributed.placements import placement as Placement

if TYPE_CHECKING:
    from fluvial.nn.modules.module import Module

__all__ = ["GraphModule"]


def _begin_stretch(module: Module, args: Any) -> None:
    if state.recorder is not None:
        state.recorder.begin_stretch()


def _end_stretch(module: Module, args: Any, output: Any) -> None:
    if state.recorder is not None:
        state.recorder.end_stretch(output)


class _Stage:
    """A hook that brings a module's global inputs to its stage."""

    def __init__(self, number: int | None, where: Placement | None) -> None:
        self.number, self.where = number, where

    def __call__(self, module: Module, args: Any, kwargs: Any) -> Any:
        return trees.map_leaves(self._moved, (args, kwargs)) if self.where else None

    def _moved(self, leaf: Any) -> Any:
        fits = isinstance(leaf, Tensor) and leaf.is_global and self.where and len(leaf.sbp) == self.where.ranks.ndim
        return leaf.to_global(self.where) if fits else leaf


class GraphModule:
    """What `module.to(GraphModule)` gives.

    >>> layer = flow.nn.Linear(2, 2)
    >>> layer.to(GraphModule).activation_checkpointing = True
    >>> layer.to(GraphModule).activation_checkpointing
    True
    """

    __slots__ = ("_module",)

    def __init__(self, module: Module) -> None:
        self._module = module

    def _stage(self) -> _Stage | None:
        hooks = (getattr(entry, "hook", entry) for entry in self._module._forward_pre_hooks.values())
        return next((hook for hook in hooks if isinstance(hook, _Stage)), None)

    def set_stage(self, stage_id: int | None = None, placement: Placement | None = None) -> None:
        """Move the module's global inputs to `placement`, where its parameters are.

        A pipeline's schedule follows from the moves between placements, so `stage_id` only names the stage.
        """
        if stage_id is not None and (type(stage_id) is not int or stage_id < 0):
            raise ValueError(f"set_stage: `stage_id` must be an integer from 0 up, but got {stage_id!r}.")
        if not isinstance(placement, Placement | None):
            raise TypeError(f"set_stage: `placement` must be a fluvial.placement, but got {placement!r}.")
        if (stage := self._stage()) is None:
            self._module.register_forward_pre_hook(_Stage(stage_id, placement), prepend=True, with_kwargs=True)
        else:
            stage.number, stage.where = stage_id, placement

    @property
    def stage_id(self) -> int | None:
        """The pipeline stage that the module has been given, if any."""
        return stage.number if (stage := self._stage()) else None

    @stage_id.setter
    def stage_id(self, value: int) -> None:
        self.set_stage(value, stage.where if (stage := self._stage()) else None)

    @property
    def activation_checkpointing(self) -> bool:
        """Whether a graph computes the module's activations again for the backward pass, instead of keeping them."""
        return _begin_stretch in self._module._forward_pre_hooks.values()

    @activation_checkpointing.setter
    def activation_checkpointing(self, mode: bool) -> None:
        for hooks in self._module._forward_pre_hooks, self._module._forward_hooks:
            for key, entry in list(hooks.items()):
                if getattr(entry, "hook", entry) in (_begin_stretch, _end_stretch):
                    del hooks[key]
        if mode:
            self._module.register_forward_pre_hook(_begin_stretch)
            self._module.register_forward_hook(_end_stretch, always_call=True)


publish(globals())
