"""Loading a state dict. All of it is checked before anything is written, so a failure leaves the model as it was."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from fluvial.autograd.modes import no_grad
from fluvial.core.host import computed
from fluvial.core.tensor import Tensor
from fluvial.distributed.conversion import from_whole
from fluvial.ir import dtypes
from fluvial.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from fluvial.nn.modules.module import Module


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def load_tree(root: Module, state_dict: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, but got {type(state_dict).__name__}.")
    keys = IncompatibleKeys([], [])
    faults: list[str] = []
    writes: list[Callable[[], object]] = []
    afterwards: list[Callable[[], object]] = []
    undoing: list[Callable[[], object]] = []
    metadata = getattr(state_dict, "_metadata", None) or {}

    def visit(module: Module, prefix: str, entries: dict[str, Any]) -> None:
        options = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
        if getattr(module._load_from_state_dict, "__module__", "").startswith("fluvial."):
            options["schedule"] = writes.append
        else:  # a subclass may go on to use the loaded values, so they are written at once
            undoing.extend(_restorers(module, assign))
        module._load_from_state_dict(entries, prefix, options, True, *keys, faults)
        for name, child in module._modules.items():
            if child is not None:
                start = f"{prefix}{name}."
                visit(child, start, {key: value for key, value in entries.items() if str(key).startswith(start)})
        afterwards.extend(functools.partial(hook, module, keys) for hook in module._load_state_dict_post_hooks.values())

    visit(root, "", dict(state_dict))
    if afterwards and not faults:  # such hooks look at the loaded values, and only then say which keys count
        undoing.clear()
        _run_and_clear(writes)
        _run_and_clear(afterwards)
    for kind, names in ("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys):
        if strict and names:
            quoted = ", ".join(f'"{name}"' for name in names)
            faults.insert(0, f"{kind} key(s) in state_dict: {quoted}. ")
    if faults:
        _run_and_clear(undoing[::-1])  # backwards, since tensors may be tied
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *faults]))
    _run_and_clear(writes)
    return keys


def _restorers(module: Module, assign: bool) -> Iterator[Callable[[], object]]:
    for name, tensor in module._persistent_tensors().items():
        if not is_lazy(tensor):
            yield functools.partial(load_tensor, module, name, tensor if assign else tensor.detach().clone(), assign)


def _run_and_clear(actions: list[Callable[[], object]]) -> None:
    for action in actions:
        action()
    actions.clear()


def fault_in(key: str, source: Any, destination: Tensor, assign: bool) -> str | None:
    """Why `source` cannot be loaded, if it cannot."""
    if not isinstance(source, Tensor):
        return f"{key} must be a tensor, but the checkpoint has {type(source).__name__}."
    if is_lazy(source):
        return f"{key} has no values in the checkpoint. Call the lazy module once before saving it."
    if not is_lazy(destination) and source.shape != destination.shape:
        return f"size mismatch for {key}: the checkpoint has {list(source.shape)}, the model {list(destination.shape)}."
    if assign:
        if destination.requires_grad and not dtypes.is_inexact(source.dtype):
            return f"{key} requires grad, so it cannot become {source.dtype}. Leave out assign=True."
    elif (source.device.type == "meta") != (destination.device.type == "meta"):
        return f"{key} is on {source.device} in the checkpoint, but on {destination.device} here. Pass assign=True."
    return None


@no_grad()
def load_tensor(module: Module, name: str, source: Tensor, assign: bool) -> None:
    destination = getattr(module, name)
    if is_lazy(destination):
        destination.materialize(source.shape)
    if assign:
        if isinstance(destination, Parameter):
            source = source if isinstance(source, Parameter) else Parameter(source, False)
            source.requires_grad_(destination.requires_grad)
        setattr(module, name, source)
        return
    if destination._meta.layout is not None:
        if source._meta.layout is None:
            source = from_whole(source, destination.placement, destination.sbp)
        elif source.placement != destination.placement:
            source = source.to_global(placement=destination.placement, sbp=destination.sbp)
    elif source._meta.layout is not None:
        source = computed(source)
    destination.copy_(source)
