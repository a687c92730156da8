"""Finds an alias's modules.

One to which the alias adds nothing is fluvial's own module, so that a patch of `torch.nn.init` reaches the layers. Any
other is a `Facade`, which keeps the additions, and what libraries assign to it, out of fluvial.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from fluvial.ir import naming
from fluvial.mock.registry import ADDITIONS, REDIRECTS, SWITCHES

SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


class Alias(NamedTuple):
    base: str
    additions: str


ALIASES = {
    "torch": Alias("fluvial", "fluvial.mock.for_torch"),
    "oneflow": Alias("fluvial", "fluvial.mock.for_oneflow"),
    "torchvision": Alias("fluvial.vision", "fluvial.mock.for_torchvision"),
    "flowvision": Alias("fluvial.vision", "fluvial.mock.for_torchvision"),
}
_CLOSED = "fluvial", "fluvial.backends", "fluvial.backends.cuda"  # they have internal packages with PyTorch's names


def _base_of(name: str) -> ModuleType | None:
    """Fluvial's module in that place."""
    parent_name, _, child = name.rpartition(".")
    if not parent_name:
        return importlib.import_module(ALIASES[name].base)
    parent = _base_of(parent_name)
    if parent is None or (parent.__name__ in _CLOSED and child not in parent.__all__):
        return None
    if isinstance(found := getattr(parent, child, None), ModuleType):
        return found
    exists = hasattr(parent, "__path__") and importlib.util.find_spec(f"{parent.__name__}.{child}")
    return importlib.import_module(f"{parent.__name__}.{child}") if exists else None


class Facade(ModuleType):
    def __getattr__(self, name: str) -> Any:
        path, base = f"{self.__name__}.{name}", _base_of(self.__name__)
        if name == "__all__":
            return [name for name in dir(self) if not name.startswith("_")]
        if hasattr(switches := SWITCHES.get(self.__name__), name) and not name.startswith("_"):
            return getattr(switches, name)
        if name in ADDITIONS[self.__name__]:
            value = ADDITIONS[self.__name__][name]
        elif path in ADDITIONS or path in REDIRECTS:
            value = self._submodule(path)
        else:
            value = self if name.startswith("__") else getattr(base, name, self)
            if value is self or (isinstance(value, ModuleType) and _base_of(path) is None):
                raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}: fluvial does not have it.")
            if isinstance(value, ModuleType):
                value = self._submodule(path)
        setattr(self, name, value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(switches := SWITCHES.get(self.__name__), name) and not name.startswith("_"):
            setattr(switches, name, value)
        else:
            super().__setattr__(name, value)

    def _submodule(self, path: str) -> ModuleType:
        """Libraries patch what they find in `sys.modules`, so it goes there, unless the alias has been turned off."""
        return importlib.import_module(path) if sys.modules.get(self.__name__) is self else finder.module_for(path)

    def __dir__(self) -> list[str]:
        base = _base_of(self.__name__)
        children = [child for parent, _, child in (x.rpartition(".") for x in ADDITIONS) if parent == self.__name__]
        return sorted({*vars(self), *ADDITIONS[self.__name__], *children, *(dir(base) if base else ())})


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self.replacements: dict[str, str] = {}  # for further packages

    def _target(self, name: str) -> str | None:
        """The other module that `name` stands for, if it is redirected."""
        redirects, parts = REDIRECTS | self.replacements, name.split(".")
        for count in range(len(parts), 0, -1):
            if (prefix := ".".join(parts[:count])) in redirects:
                return redirects[prefix] + name.removeprefix(prefix)
        return None

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        root = fullname.partition(".")[0]
        if root not in ALIASES and root not in self.replacements:
            return None
        if root in ALIASES:
            importlib.import_module(ALIASES[root].additions)
        if (other := self._target(fullname)) is not None:
            real = importlib.util.find_spec(other)
        elif fullname in ADDITIONS:
            return ModuleSpec(fullname, self, origin=os.path.join(SITE, f"{root}.py"), is_package=True)
        else:
            base = _base_of(fullname)
            real = None if base is None else base.__spec__ or ModuleSpec(base.__name__, None)  # it may have no file
        if real is None:
            return None
        return ModuleSpec(fullname, self, origin=real.origin, is_package=real.submodule_search_locations is not None)

    def module_for(self, name: str) -> ModuleType:
        spec = self.find_spec(name)
        if (other := self._target(name)) is not None:
            return importlib.import_module(other)
        if spec is None or name not in ADDITIONS:
            return importlib.import_module(getattr(_base_of(name), "__name__", name))
        facade = Facade(name, f"An alias of {getattr(_base_of(name), '__name__', 'what fluvial has of it')}.")
        vars(facade).update(__spec__=spec, __loader__=self, __package__=name, __path__=[], __file__=spec.origin)
        if name in ("torch", "oneflow") and naming.library != "torch":
            naming.library = name
        return facade

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self.module_for(module.__name__)

    def get_code(self, fullname: str) -> CodeType | None:
        """For `python -m`."""
        spec: Any = self.module_for(fullname).__spec__
        return None if spec.loader is self else spec.loader.get_code(spec.name)


finder = Finder()
