"""Finds the public API by importing it, since many namespaces are lazy, or are put together at import."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from fluvial.core.errors import Unsupported


@dataclass
class Namespace:
    path: str  # as users spell it, which may not be where the module lives
    module: ModuleType
    members: dict[str, Any]
    children: list[Namespace]

    @classmethod
    def of(cls, module: ModuleType, path: str) -> Namespace:
        members, modules = {}, {}
        for name in sorted(getattr(module, "__all__", ()), key=str.lower):
            if not isinstance(value := getattr(module, name), Unsupported):
                (modules if isinstance(value, ModuleType) else members)[name] = value
        namespace = cls(path, module, members, [])
        children = (cls.of(child, f"{path}.{name}") for name, child in modules.items())
        namespace.children += [child for child in children if not child.only_repeats(namespace)]
        return namespace

    def only_repeats(self, parent: Namespace) -> bool:
        """As `utils.data.sampler` does, which is there for the sake of PyTorch's imports."""
        return bool(self.members) and not self.children and self.members.keys() <= parent.members.keys()

    def walk(self) -> Iterator[Namespace]:
        yield self
        for child in self.children:
            yield from child.walk()


def own_members(cls: type, public: set[int]) -> dict[str, Any]:
    """The methods and properties of a class, but for those that it inherits from one whose id is in `public`."""
    elsewhere = {ancestor for base in cls.__mro__[1:] if id(base) in public for ancestor in base.__mro__}
    owners = [owner for owner in cls.__mro__ if owner not in elsewhere and owner.__module__.startswith("fluvial")]
    names = {name for owner in owners for name in vars(owner) if not name.startswith("_")}
    members = {name: getattr(cls, name, None) for name in sorted(names, key=str.lower)}
    return {name: member for name, member in members.items() if inspect.isroutine(member) or is_property(member)}


def is_property(member: Any) -> bool:
    return isinstance(member, property) or inspect.ismethoddescriptor(member)


def docstring(value: Any) -> str:
    """Its own, not an inherited one, nor the signature that a dataclass or a named tuple has in place of one."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text
