"""Finds the public API by importing it, since many namespaces are lazy, or are put together at import."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from fluvial import nn
from fluvial.core.errors import Unsupported
from scripts.public_names import attributes


@dataclass
class Namespace:
    module: ModuleType
    members: dict[str, Any]
    children: list[Namespace]

    @classmethod
    def of(cls, module: ModuleType) -> Namespace:
        namespace = cls(module, {}, [])
        if namespace.path == "fluvial.multiprocessing":  # what it holds is Python's
            return namespace
        children, repeats_nn = [], namespace.path.startswith("fluvial.nn.modules")
        for name in sorted(module.__all__, key=str.lower):
            if isinstance(value := getattr(module, name), ModuleType):
                children.append(cls.of(value))
            elif not isinstance(value, Unsupported) and not (repeats_nn and name in nn.__all__):
                namespace.members[name] = value
        children = [child for child in children if child.members or not repeats_nn]
        namespace.children += [child for child in children if not child.only_repeats(namespace)]
        return namespace

    @property
    def path(self) -> str:
        return self.module.__name__

    def only_repeats(self, parent: Namespace) -> bool:
        """As `utils.data.sampler` does, which is there for the sake of PyTorch's imports."""
        return bool(self.members) and not self.children and self.members.keys() <= parent.members.keys()

    def walk(self) -> Iterator[Namespace]:
        yield self
        for child in self.children:
            yield from child.walk()


def own_members(cls: type, public: set[type]) -> dict[str, Any]:
    """The methods and properties of a class, but for those that it inherits from one in `public`."""
    members = {name: getattr(cls, name, None) for name in sorted(attributes(cls, public), key=str.lower)}
    return {name: member for name, member in members.items() if inspect.isroutine(member) or is_property(member)}


def is_property(member: Any) -> bool:
    return isinstance(member, property) or (inspect.ismethoddescriptor(member) and not callable(member))


def docstring(value: Any) -> str:
    """Its own, not an inherited one, nor the signature that a dataclass or a named tuple has in place of one."""
    text = inspect.cleandoc((value.func if isinstance(value, functools.partial) else value).__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text
