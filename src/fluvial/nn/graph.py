"""A module's settings inside an `nn.Graph`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fluvial.core.state import state

if TYPE_CHECKING:
    from fluvial.nn.modules.module import Module

__all__ = ["GraphModule"]


def _begin_stretch(module: Module, args: Any) -> None:
    if state.recorder is not None:
        state.recorder.begin_stretch()


def _end_stretch(module: Module, args: Any, output: Any) -> None:
    if state.recorder is not None:
        state.recorder.end_stretch(output)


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
