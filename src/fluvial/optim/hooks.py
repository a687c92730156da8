"""Hooks around an optimizer's `step`, `state_dict` and `load_state_dict`."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeAlias

from fluvial.autograd.attributes import RemovableHandle
from fluvial.core.host import depends_on
from fluvial.core.state import forbid_replay

Hook: TypeAlias = Callable[..., Any]

_before_any_step: dict[int, Hook] = {}
_after_any_step: dict[int, Hook] = {}


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """`Optimizer.register_step_pre_hook`, for every optimizer."""
    return RemovableHandle(_before_any_step, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """`Optimizer.register_step_post_hook`, for every optimizer."""
    return RemovableHandle(_after_any_step, hook)


class Hooked:
    """The hooks of an `Optimizer`. A copy of the optimizer has none."""

    _has_stepped = _is_stepping = False

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return new `(args, kwargs)`."""
        return self._register("before_step", hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return self._register("after_step", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return self._register("before_saving", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on the result of `state_dict`. It may return another."""
        return self._register("after_saving", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on a shallow copy of what is to be loaded. It may return another."""
        return self._register("before_loading", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after `load_state_dict`."""
        return self._register("after_loading", hook, prepend)

    def _register(self, event: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
        hooks = vars(self).setdefault("_hooks", {}).setdefault(event, OrderedDict())
        handle = RemovableHandle(hooks, hook)
        hooks.move_to_end(handle.id, last=not prepend)
        return handle

    def _hooks_for(self, event: str) -> list[Hook]:
        return list(vars(self).get("_hooks", {}).get(event, {}).values())

    def _notify(self, event: str) -> None:
        for hook in self._hooks_for(event):
            hook(self)

    def _filtered(self, event: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in self._hooks_for(event):
            replacement = hook(self, state_dict)
            state_dict = state_dict if replacement is None else replacement
        return state_dict

    def _step_hooks(self) -> tuple[list[Hook], list[Hook]]:
        before, after = self._hooks_for("before_step"), self._hooks_for("after_step")
        return [*_before_any_step.values(), *before], [*after, *_after_any_step.values()]


def with_hooks(step: Hook, is_replayable: bool) -> Hook:
    """`step`, between its hooks. Hooks, and a `step` that is not replayable, run on each call of a static plan too."""

    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        optimizer: Hooked = args[0]
        before, after = optimizer._step_hooks()
        depends_on(optimizer._step_hooks)
        if before or after or not is_replayable:
            forbid_replay()
        if optimizer._is_stepping:  # through `super().step()`
            return step(*args, **kwargs)
        for hook in before:
            if (replaced := hook(optimizer, args, kwargs)) is not None:
                if not isinstance(replaced, tuple) or len(replaced) != 2:
                    raise RuntimeError(f"step: a pre-hook must return None or (args, kwargs), but got {replaced!r}.")
                args, kwargs = replaced
        optimizer._has_stepped = optimizer._is_stepping = True
        try:
            result = step(*args, **kwargs)
        finally:
            optimizer._is_stepping = False
        for hook in after:
            hook(optimizer, args, kwargs)
        return result

    return hooked
