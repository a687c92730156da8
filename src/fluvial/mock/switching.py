"""Turns the aliases on and off. The real packages' modules are put aside meanwhile, so the two can alternate."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from fluvial.ir import naming
from fluvial.mock.finder import ALIASES, SITE, finder

_aside: dict[str, ModuleType] = {}  # the real modules while the aliases are on, and the aliases' while they are off
_library_aside = naming.library


def path_for_children() -> str:
    return os.pathsep.join([SITE, *_inherited_path()])


def _inherited_path() -> list[str]:
    return [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry and entry != SITE]


def _is_aliased(name: str) -> bool:
    return (root := name.partition(".")[0]) in ALIASES or root in finder.replacements


def _turn(on: bool) -> None:
    global _aside, _library_aside
    if on != (finder in sys.meta_path):
        leaving = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_aliased(name)}
        sys.modules.update(_aside)
        _aside, _library_aside, naming.library = leaving, naming.library, _library_aside
        sys.meta_path.insert(0, finder) if on else sys.meta_path.remove(finder)
    # The folder holds the packages' metadata, and is how other processes inherit the aliases.
    sys.path[:] = [SITE] * on + [entry for entry in sys.path if entry != SITE]
    if path := path_for_children() if on else os.pathsep.join(_inherited_path()):
        os.environ["PYTHONPATH"] = path
    else:
        os.environ.pop("PYTHONPATH", None)


def take_over(name: str) -> None:
    """Replace the module `name`, which is being imported from `SITE`, by its alias."""
    del sys.modules[name]
    _turn(True)
    # The import holds this name's lock, so it cannot be imported again.
    sys.modules[name] = finder.module_for(name)


class Switch:
    """It acts when it is made. At the end of a `with` block, it puts back what was before."""

    def __init__(self, on: bool, namespace: dict[str, Any], replacements: Mapping[str, str]) -> None:
        self._namespace, self._was_on, self._replacements = namespace, SITE in sys.path, dict(finder.replacements)
        self._set(on, self._replacements | dict(replacements))

    def _set(self, on: bool, replacements: dict[str, str]) -> None:
        """The caller's own `torch`, `nn` and so on follow, where the other side has them."""
        names = {id(module): name for name, module in reversed(list(sys.modules.items())) if _is_aliased(name)}
        held = {key: names[id(value)] for key, value in self._namespace.items() if id(value) in names}
        if replacements != finder.replacements:
            _turn(False)
            finder.replacements = replacements
        _turn(on)
        for key, name in held.items():
            if name in sys.modules or (on and finder.find_spec(name) is not None):
                self._namespace[key] = importlib.import_module(name)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._set(self._was_on, self._replacements)
