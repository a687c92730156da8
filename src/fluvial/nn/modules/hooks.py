"""Calling a module with its hooks, and the hooks that hold for every module."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from fluvial.autograd.attributes import RemovableHandle
from fluvial.nn.modules.backward_hooks import BackwardHooks

if TYPE_CHECKING:
    from fluvial.nn.modules.module import Module

Hook = Callable[..., Any]
# Each with the name of the registry that it stands in front of, in every module.
global_hooks: dict[int, tuple[str, Any]] = {}


class _WithOptions(NamedTuple):
    hook: Hook
    with_kwargs: bool = False
    always_call: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.hook(*args)


def with_options(hook: Hook, with_kwargs: bool, always_call: bool = False) -> Hook | _WithOptions:
    """A forward hook's entry in its registry. Libraries look there for their own hooks, so most stand bare."""
    return _WithOptions(hook, with_kwargs, always_call) if with_kwargs or always_call else hook


def add_hook(hooks: dict[int, Any], entry: Any, prepend: bool = False) -> RemovableHandle:
    earlier = list(hooks)
    handle = RemovableHandle(hooks, entry)
    for key in earlier if prepend else ():
        hooks[key] = hooks.pop(key)
    return handle


def global_entries(registry: str) -> list[Any]:
    return [entry for name, entry in global_hooks.values() if name == registry]


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def entries(registry: str) -> list[Any]:
        return [*global_entries(registry), *getattr(module, registry).values()]

    def forward_entries(registry: str) -> list[_WithOptions]:
        return [hook if type(hook) is _WithOptions else _WithOptions(hook) for hook in entries(registry)]

    def run(hook: Hook, with_kwargs: bool) -> Any:
        replacement = hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)
        return output if replacement is None else replacement

    waiting, output = forward_entries("_forward_hooks"), None
    try:
        for hook, with_kwargs, _ in forward_entries("_forward_pre_hooks"):
            given = hook(module, args, kwargs) if with_kwargs else hook(module, args)
            if given is None:
                continue
            if not with_kwargs:
                args = given if isinstance(given, tuple) else (given,)
            elif isinstance(given, tuple) and len(given) == 2:
                args, kwargs = given
            else:
                raise RuntimeError(f"a forward pre-hook must return None or (args, kwargs), but got {given!r}.")
        before, after = entries("_backward_pre_hooks"), entries("_backward_hooks")
        backward = BackwardHooks(module, before, after) if before or after else None
        args = backward.around_inputs(args) if backward else args
        output = module.forward(*args, **kwargs)
        while waiting:
            output = run(*waiting.pop(0)[:2])
    except Exception:
        for hook, with_kwargs, always_call in waiting:
            if always_call:
                run(hook, with_kwargs)
        raise
    return backward.around_output(output) if backward else output


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_forward_pre_hook`, on every module."""
    return add_hook(global_hooks, ("_forward_pre_hooks", hook))


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`register_forward_hook`, on every module.

    >>> with register_module_forward_hook(lambda module, args, output: print(module)):
    ...     _ = flow.nn.Tanh()(flow.ones(1))
    Tanh()
    """
    return add_hook(global_hooks, ("_forward_hooks", with_options(hook, with_kwargs, always_call)))


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_full_backward_pre_hook`, on every module."""
    return add_hook(global_hooks, ("_backward_pre_hooks", hook))


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`register_full_backward_hook`, on every module."""
    return add_hook(global_hooks, ("_backward_hooks", hook))


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` whenever a module gets a parameter. It may return another."""
    return add_hook(global_hooks, ("_parameters", hook))


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` whenever a module gets a buffer. It may return another."""
    return add_hook(global_hooks, ("_buffers", hook))


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, child)` whenever a module gets a child. It may return another."""
    return add_hook(global_hooks, ("_modules", hook))
