"""Puts other tensors in place of a module's own, for the length of a call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fluvial.core.state import state
from fluvial.core.tensor import Tensor

if TYPE_CHECKING:
    from fluvial.nn.modules.module import Module


def _put(owner: Module, key: str, value: Any) -> None:
    for registry in owner._parameters, owner._buffers:
        if key in registry:
            dict.__setitem__(registry, key, value)
    vars(owner)[key] = value


@contextlib.contextmanager
def substituted(module: Module, tensors: dict[str, Tensor], tie_weights: bool, strict: bool) -> Iterator[None]:
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    wanted = dict(tensors)
    if tie_weights:
        by_original: dict[int, Tensor] = {}
        for name in own.keys() & tensors.keys():
            if by_original.setdefault(id(own[name]), tensors[name]) is not tensors[name]:
                raise ValueError(f"functional_call: {name!r} is tied to a name that got another tensor. Give them one.")
        wanted |= {name: by_original[id(original)] for name, original in own.items() if id(original) in by_original}
    if strict and wanted.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - wanted.keys()), sorted(wanted.keys() - own.keys())
        raise RuntimeError(f"functional_call: missing keys {missing}, and unexpected keys {unexpected}.")

    absent = object()
    replaced: dict[tuple[Module, str], tuple[str, Any]] = {}
    was_substituting, state.is_substituting = state.is_substituting, True
    try:
        for name, tensor in wanted.items():
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"functional_call: {name!r} must be a tensor, but is {type(tensor).__name__}.")
            path, _, key = name.rpartition(".")
            owner = module.get_submodule(path)
            if isinstance(getattr(type(owner), key, None), property):
                raise ValueError(f"functional_call: {name!r} is computed. Pass the tensors that it is computed from.")
            replaced.setdefault((owner, key), (name, vars(owner).get(key, absent)))
            _put(owner, key, tensor)
        yield
    finally:
        state.is_substituting = was_substituting
        for (owner, key), (name, original) in replaced.items():
            if name in tensors:
                tensors[name] = vars(owner)[key]  # the module may have assigned it another
            _put(owner, key, original)
            if original is absent:
                del vars(owner)[key]
