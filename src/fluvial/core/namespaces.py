"""What is public: the names in the `__all__` of `fluvial` and of the namespaces that it lists there, OneFlow's
spellings of them, and the attributes without an underscore of the classes among them.

Each such namespace ends with a call of `publish`, which keeps its own files, and what it imports for itself, out of
sight. tests/public_names.txt records the result.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
import types
from typing import Any

from fluvial.core.arguments import explaining
from fluvial.core.errors import public_names

_OP_PACKAGES = "fluvial.ops.", "fluvial.nn.functional.", "fluvial.extras.ops."
_borrowed: dict[tuple[str, str], str] = {}  # for a namespace and a name, the namespace that has it


def borrow(package: str, home: str, names: str) -> None:
    """Make `names` of `home` attributes of `package` too, which `dir` and `import *` leave out."""
    _borrowed.update({(package, name): home for name in names.split()})


def borrowed_by(package: str) -> list[str]:
    return [name for borrower, name in _borrowed if borrower == package]


def _make_picklable(function: types.FunctionType, name: str, package: str) -> None:
    """`pickle` finds a function by its module and name, which for a generated one have to be those of a namespace."""
    if function.__module__ not in sys.modules:  # it names the namespace that is about to publish it
        return
    home = vars(sys.modules[function.__module__])
    is_inner_namespace = "__getattr__" in home and function.__module__.startswith(_OP_PACKAGES)
    if home.get(function.__qualname__) is not function or (is_inner_namespace and function.__qualname__ == name):
        function.__module__, function.__qualname__ = package, name


def make_methods_picklable(owner: type) -> None:
    """For a public class whose methods are made elsewhere. Those that no module holds go by its name."""
    for name, member in vars(owner).items():
        if type(member) is types.FunctionType:
            home = vars(sys.modules.get(member.__module__, types))
            if home.get(member.__qualname__) is not member and "." not in member.__qualname__:
                member.__module__, member.__qualname__ = owner.__module__, f"{owner.__name__}.{name}"


def publish(namespace: dict[str, Any], *submodules: str, **lazy: str) -> None:
    """Make `dir` show `__all__` alone.

    A file that defines things states its `__all__`. For one that only gathers them, it is the names so far that are
    not modules, `submodules`, and `lazy`, which gives the module that defines each. Those two kinds are imported when
    they are first used. Gathered ops are made to explain wrong arguments.
    """
    if "__all__" not in namespace:
        _gather(namespace, submodules, lazy)
    public_names.update(namespace["__all__"])
    namespace["__dir__"] = lambda: [*namespace["__all__"], *(name for name in namespace if name.startswith("__"))]


def _gather(namespace: dict[str, Any], submodules: tuple[str, ...], lazy: dict[str, str]) -> None:
    package = namespace["__name__"]
    names = [name for name, value in namespace.items() if name[0] != "_" and not isinstance(value, types.ModuleType)]
    for name in names:
        if type(function := namespace[name]) is types.FunctionType:
            if function.__module__.startswith(_OP_PACKAGES):
                function = namespace[name] = explaining(function)
            _make_picklable(function, name, package)

    def load(name: str) -> Any:
        if name in submodules:
            return importlib.import_module(f"{package}.{name}")
        if home := lazy.get(name) or _borrowed.get((package, name)):
            return namespace.setdefault(name, getattr(pkgutil.resolve_name(home), name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    namespace["__all__"] = sorted({*names, *submodules, *lazy})
    namespace["__getattr__"] = load
