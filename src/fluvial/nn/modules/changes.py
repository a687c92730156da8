"""How a module's changes reach its attributes, and the static plans that were traced through it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fluvial.core.host import depends_on
from fluvial.core.state import state
from fluvial.nn.modules.hooks import global_hooks

if TYPE_CHECKING:
    from fluvial.nn.modules.module import Module

_next_change = itertools.count(1).__next__
_latest_change = 0  # of any module
_watched: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()  # ids of modules, by recorder


def note_change(module: Module, *, of_mode: bool = False) -> None:
    """A change of mode is no revision, so that the plans for training and for evaluation both stay."""
    global _latest_change
    change = _next_change()
    if not of_mode:
        module.__dict__["_revision"] = change
    _latest_change = change


def watch(module: Module) -> None:
    """Make the static plan that is being traced, if any, depend on `module` and all below it."""
    recorder = state.recorder
    if recorder is None or not recorder.is_static:
        return
    watched = _watched.setdefault(recorder, set())
    if id(module) in watched:
        return
    if not watched:
        depends_on(lambda: list(global_hooks))
    watched.update(map(id, module.modules()))
    checked, versions = -1, []

    def current_versions() -> list[tuple[bool, int]]:
        nonlocal checked, versions
        if checked != _latest_change:  # so a replay seldom walks the tree
            checked, versions = _latest_change, [(each.training, each._revision) for each in module.modules()]
        return versions

    depends_on(current_versions)


def _resyncing(mutator: Any) -> Callable[..., Any]:
    def mutate(self: Registry, /, *args: Any, **kwargs: Any) -> Any:
        before = list(self)
        try:
            return mutator(self, *args, **kwargs)
        finally:
            self.sync(*before, *self)

    return mutate


class Registry(dict[Any, Any]):
    """A module's parameters, buffers, children or hooks. Libraries write to these dicts directly.

    Those with names are mirrored in the module's `__dict__`, so that `self.weight` is a plain attribute read.
    """

    __slots__ = ("_owner",)

    def __init__(self, owner: Module, entries: Any = ()) -> None:
        self._owner = weakref.ref(owner)  # a cycle would keep a dropped model's memory until the next collection
        if entries:
            self.update(entries)

    def sync(self, *keys: Any) -> None:
        owner = self._owner()
        if owner is None:
            return
        for key in keys:
            if isinstance(key, str) and key in self:
                owner.__dict__[key] = self[key]
            else:
                owner.__dict__.pop(key, None)
        note_change(owner)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self or self[key] is not value:  # `self.count += 1` assigns the same buffer again
            super().__setitem__(key, value)
            self.sync(key)

    def __delitem__(self, key: Any) -> None:
        super().__delitem__(key)
        self.sync(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())

    clear, pop, popitem, setdefault, update, __ior__ = map(
        _resyncing, (dict.clear, dict.pop, dict.popitem, dict.setdefault, dict.update, dict.__ior__)
    )
