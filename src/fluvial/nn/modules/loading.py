"""Loading a state dict. A failure leaves the model as it was: all is checked before any write, or else backed up."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fluvial.autograd.modes import no_grad
from fluvial.core.host import computed
from fluvial.core.tensor import Tensor
from fluvial.distributed.conversion import from_whole
from fluvial.ir import dtypes
from fluvial.nn.modules.rollback import restorer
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
    metadata = getattr(state_dict, "_metadata", None) or {}
    # A user's code may read what is loaded so far, and may fail at any time. So it gets PyTorch's order, and a backup.
    writes_at_once = any(map(_runs_users_code, root.modules()))
    schedule = {} if writes_at_once else {"schedule": writes.append}

    def visit(module: Module, prefix: str, entries: dict[str, Any]) -> None:
        options = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign, **schedule}
        module._load_from_state_dict(entries, prefix, options, True, *keys, faults)
        for name, child in module._modules.items():
            if child is not None:
                start = f"{prefix}{name}."
                visit(child, start, {key: value for key, value in entries.items() if str(key).startswith(start)})
        for hook in list(module._load_state_dict_post_hooks.values()):
            hook(module, keys)

    with contextlib.ExitStack() as undo:
        if writes_at_once:
            _back_up(root, assign, undo)
        visit(root, "", dict(state_dict))
        for kind, names in ("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys):
            if strict and names:
                quoted = ", ".join(f'"{name}"' for name in names)
                faults.insert(0, f"{kind} key(s) in state_dict: {quoted}. ")
        if faults:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *faults]))
        for write in writes:
            write()
        undo.pop_all()
    return keys


def _runs_users_code(module: Module) -> bool:
    pre_hooks = (hook for hook, _ in module._load_state_dict_pre_hooks.values())
    functions = module._load_from_state_dict, module.set_extra_state, *pre_hooks
    is_own = all(str(getattr(function, "__module__", "")).startswith("fluvial.") for function in functions)
    return not is_own or bool(module._load_state_dict_post_hooks)


def _back_up(root: Module, assign: bool, undo: contextlib.ExitStack) -> None:
    modules = list(root.modules())
    for tensor in {id(x): x for module in modules for x in module._persistent_tensors().values()}.values():
        if not (assign or is_lazy(tensor) or tensor.is_meta or _is_expanded(tensor) or _is_read_only(tensor)):
            undo.callback(no_grad()(tensor.copy_), tensor.detach().clone())
    undo.callback(restorer(modules))
    for module in modules:
        if module._overrides("set_extra_state") and module._overrides("get_extra_state"):
            with contextlib.suppress(Exception):  # a module may have no state to give until it has loaded one
                undo.callback(module.set_extra_state, copy.deepcopy(module.get_extra_state()))


def _is_expanded(tensor: Tensor) -> bool:
    return tensor.numel() > 0 and any(size > 1 and not step for size, step in zip(tensor.shape, tensor.stride()))


def _as_for(destination: Tensor, source: Tensor) -> Tensor:
    """Old checkpoints have a scalar as one element."""
    return source[0] if source.shape == (1,) and not destination.ndim else source


def _is_read_only(tensor: Tensor) -> bool:
    memory = tensor._storage.memory
    return isinstance(memory, np.ndarray) and not memory.flags.writeable


def fault_in(key: str, source: Any, destination: Tensor, assign: bool) -> str | None:
    """Why `source` cannot be loaded, if it cannot."""
    if not isinstance(source, Tensor):
        return f"{key} must be a tensor, but the checkpoint has {type(source).__name__}."
    if is_lazy(source):
        return f"{key} has no values in the checkpoint. Call the lazy module once before saving it."
    if not is_lazy(destination) and _as_for(destination, source).shape != destination.shape:
        return f"size mismatch for {key}: the checkpoint has {list(source.shape)}, the model {list(destination.shape)}."
    if assign:
        if destination.requires_grad and not dtypes.is_inexact(source.dtype):
            return f"{key} requires grad, so it cannot become {source.dtype}. Leave out assign=True."
    elif (source.device.type == "meta") != (destination.device.type == "meta"):
        return f"{key} is on {source.device} in the checkpoint, but on {destination.device} here. Pass assign=True."
    elif not is_lazy(destination) and _is_expanded(destination):
        return f"several elements of {key} share one place in the model's memory. Clone it, or pass assign=True."
    elif _is_read_only(destination):
        return f"{key} is in read-only memory in the model. Clone it, or pass assign=True."
    return None


@no_grad()
def load_tensor(module: Module, name: str, source: Tensor, assign: bool) -> None:
    destination = getattr(module, name)
    if is_lazy(destination):
        destination.materialize(source.shape)
    source = _as_for(destination, source)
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
