"""Writes tests/public_names.txt: every public name, with its parameters.

`fluvial/core/namespaces.py` says what is public. A line that a release has had must keep working for ever.
"""

import ast
import functools
import inspect
import re
import sys
import typing
from collections.abc import Iterator
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any

import fluvial
from fluvial.core.errors import Unsupported
from fluvial.core.namespaces import borrowed_by

LIST = Path(__file__).parents[1] / "tests/public_names.txt"


def namespaces(module: ModuleType = fluvial) -> Iterator[ModuleType]:
    yield module
    for name in module.__all__:
        # What `multiprocessing` holds is Python's affair.
        if isinstance(member := getattr(module, name), ModuleType) and name != "multiprocessing":
            yield from namespaces(member)


def members(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in sorted([*module.__all__, *borrowed_by(module.__name__)])}


def is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").partition(".")[0] == "fluvial"


@functools.cache
def syntax_of(module_name: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[module_name]))


def takes_out(function: Any) -> bool:
    """`inspect.signature` looks through the wrapper that adds `out=`."""
    while "out" not in (function.__kwdefaults__ or ()):
        if not inspect.isfunction(function := getattr(function, "__wrapped__", None)):
            return False
    return True


def unpacked(parameter: Parameter, scope: dict[str, Any]) -> list[Parameter]:
    """`**options: Unpack[Options]` as the keywords that it stands for."""
    if not (match := re.fullmatch(r"Unpack\[(\w+)]", str(parameter.annotation))) or match[1] not in scope:
        return [parameter]
    hints = typing.get_type_hints(scope[match[1]])
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=..., annotation=hint) for name, hint in hints.items()]


def parameters(value: Any) -> str:
    if isinstance(value, type):
        value = value.__init__ if is_ours(value.__init__) else value.__new__
    if not inspect.isfunction(value := getattr(value, "__func__", value)) or not is_ours(value):
        return ""
    scope = inspect.unwrap(value).__globals__
    bare = {
        each.name: each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for parameter in inspect.signature(value).parameters.values()
        for each in unpacked(parameter, scope)
    }
    if takes_out(value):
        bare.setdefault("out", Parameter("out", Parameter.KEYWORD_ONLY, default=...))
    return str(inspect.Signature(sorted(bare.values(), key=lambda each: each.kind))).replace("=Ellipsis", "=")


def own_attributes(cls: type) -> set[str]:
    """Those of the class, and those that its methods assign to `self`."""
    classes = (node for node in syntax_of(cls.__module__).body if isinstance(node, ast.ClassDef))
    nodes = (node for definition in classes if definition.name == cls.__name__ for node in ast.walk(definition))
    stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    assigned = {node.attr for node in stores if getattr(node.value, "id", None) == "self"}
    return {*vars(cls), *inspect.get_annotations(cls), *assigned}


def attributes(cls: type, public: set[type]) -> list[str]:
    """Without those that a public base class already has."""
    inherited = {base for parent in cls.__mro__[1:] if parent in public for base in parent.__mro__}
    names = {name for base in cls.__mro__ if is_ours(base) and base not in inherited for name in own_attributes(base)}
    return sorted(name for name in names if name[0] != "_" and not isinstance(getattr(cls, name, None), Unsupported))


def public_names() -> list[str]:
    values = {f"{module.__name__}.{name}": value for module in namespaces() for name, value in members(module).items()}
    classes = {value: path for path, value in reversed(values.items()) if isinstance(value, type)}
    for cls, path in classes.items():
        values |= {f"{path}.{name}": getattr(cls, name, None) for name in attributes(cls, set(classes))}
    return [path + parameters(values[path]) for path in sorted(values)]


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in public_names()))
