"""Writes the stubs that show editors and type checkers what is only put together at import.

That is the methods that are bound to `Tensor`, and each public namespace that gathers its names from other files.
With --check, it fails instead if a stub is out of date.
"""

import ast
import builtins
import copy
import functools
import inspect
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from public_names import members, namespaces, syntax_of, takes_out

from fluvial import Tensor

ROOT = Path(__file__).parents[1]
METHODS = ROOT / "src/fluvial/core/methods.pyi"
RETURNS_ITSELF = re.compile(r"[a-z]\w*_|__new__|__i(?!nvert)\w+__")


@functools.cache
def imports_of(module: str) -> dict[str, tuple[str, str]]:
    """For each name that the module imports, where from and as what."""
    found = {}
    for node in ast.walk(syntax_of(module)):
        if isinstance(node, ast.ImportFrom):
            found |= {each.asname or each.name: (node.module, each.name) for each in node.names}
        elif isinstance(node, ast.Import):
            found |= {each.asname or each.name: ("", each.name) for each in node.names}
    return found


def defines(module: str, name: str) -> bool:
    return any(getattr(node, "name", None) == name for node in syntax_of(module).body)


@functools.cache
def home_of(cls: type) -> str | None:
    """The module that has its `class` statement, which `__module__` need not name."""
    files = {name: vars(module) for name, module in sys.modules.items() if name.startswith("fluvial.")}
    holders = (name for name, held in files.items() if held.get(cls.__name__) is cls and "__file__" in held)
    return next((name for name in holders if defines(name, cls.__name__)), None)


@functools.cache
def functions_in(module: str) -> list[ast.FunctionDef]:
    return [node for node in ast.walk(syntax_of(module)) if isinstance(node, ast.FunctionDef)]


def definitions(function: Any) -> tuple[str, list[ast.FunctionDef]]:
    """The module of the `def` behind any wrappers, and its overloads or else that `def` itself."""
    body = inspect.unwrap(function)
    module = body.__globals__["__name__"]
    line, nodes = body.__code__.co_firstlineno, functions_in(module)
    own = next(node for node in nodes if (node.decorator_list or [node])[0].lineno == line)
    namesakes = (node for node in nodes if node.name == own.name)
    overloads = [node for node in namesakes if "overload" in map(ast.unparse, node.decorator_list)]
    return module, overloads or [own]


class Stub:
    """A stub's imports. Each gets a name that none of the stub's own members hides."""

    def __init__(self, own_names: Iterable[str]) -> None:
        self.own_names = set(own_names)
        self.imported: dict[tuple[str, str], str] = {}
        self.exported: set[tuple[str, str]] = set()

    def refer(self, module: str, name: str) -> str:
        if (module, name) in self.exported:
            return name
        if (module, name) not in self.imported:
            local = name
            while local in self.own_names or local in self.imported.values():
                local = f"_{local}"
            self.imported[module, name] = local
        return self.imported[module, name]

    def refer_to_class(self, cls: type) -> str:
        return self.refer(home_of(cls) or cls.__module__, cls.__name__)

    def annotation(self, node: ast.expr, module: str) -> ast.expr:
        """`node`, which is written for `module`, in this stub's names."""
        node = copy.deepcopy(node)
        for name in ast.walk(node):
            if isinstance(name, ast.Name):
                is_builtin = hasattr(builtins, name.id) and not isinstance(vars(sys.modules[module]).get(name.id), type)
                name.id = self.refer(*imports_of(module).get(name.id, ("builtins" if is_builtin else module, name.id)))
        return node

    def function(self, name: str, function: Any, receiver: str = "") -> Iterator[str]:
        module, nodes = definitions(function)
        for node in nodes:
            args, returns = copy.deepcopy(node.args), ast.unparse(self.annotation(node.returns, module))
            for arg in ast.walk(args):
                if isinstance(arg, ast.arg):
                    arg.annotation = self.annotation(arg.annotation, module)
            if receiver and returns == "Tensor" and RETURNS_ITSELF.fullmatch(name):
                returns = self.refer("typing", "Self")
            if receiver and (positional := args.posonlyargs or args.args):
                positional[0].arg, positional[0].annotation = receiver, None
            if takes_out(function) and "out" not in inspect.signature(function).parameters:
                out = tensor = self.refer_to_class(Tensor)
                if returns != tensor:
                    out += f" | {self.refer('collections.abc', 'Sequence')}[{tensor}]"
                args.kwonlyargs.append(ast.arg("out", ast.Name(f"{out} | None")))
                args.kw_defaults.append(ast.Constant(None))
            args.defaults = [ast.Constant(...)] * len(args.defaults)
            args.kw_defaults = [default and ast.Constant(...) for default in args.kw_defaults]
            if len(nodes) > 1:
                yield f"@{self.refer('typing', 'overload')}"
            # Comparisons give tensors, where `object` promises a bool.
            excuse = "  # type: ignore[override]" if name in ("__eq__", "__ne__") else ""
            yield f"def {name}({ast.unparse(args)}) -> {returns}: ...{excuse}"

    def text(self, lines: list[str]) -> str:
        header = ["# Generated by scripts/write_stubs.py."]
        for (module, name), local in self.imported.items():
            if (module, local) != ("builtins", name):
                header.append(f"from {module} " * bool(module) + f"import {name}" + f" as {local}" * (local != name))
        header += (f"from {module} import {name} as {name}" for module, name in self.exported)
        return "".join(f"{line}\n" for line in header + lines)


def methods_stub() -> str:
    stub, lines = Stub(vars(Tensor)), []
    for name, member in sorted(vars(Tensor).items()):
        function = member.fget if isinstance(member, property) else getattr(Tensor, name)
        function = getattr(function, "__func__", function)
        if not inspect.isfunction(function) or function.__code__.co_qualname.startswith("Tensor."):
            continue
        if isinstance(member, property) and member.fset:
            module, (node,) = definitions(function)
            lines.append(f"{name}: {ast.unparse(stub.annotation(node.returns, module))}")
        elif name == "__new__":
            lines += stub.function(name, function, "cls")
        else:
            kind = type(member) if isinstance(member, property | classmethod | staticmethod) else None
            lines += [f"@{kind.__name__}"] if kind else []
            lines += stub.function(name, function, {classmethod: "cls", staticmethod: ""}.get(kind, "self"))
    return stub.text(["class BoundMethods:", *(f"    {line}" for line in lines)])


def origin_of(name: str, value: Any) -> str | None:
    """The module whose source says all that there is to know about `value`, under this name."""
    if isinstance(value, ModuleType):
        return value.__name__.rpartition(".")[0]
    if isinstance(value, type):
        return home_of(value) if value.__name__ == name else None
    if inspect.isfunction(value) and not takes_out(value):
        module, nodes = definitions(value)
        return module if nodes[0].name == name and nodes[0] in syntax_of(module).body else None
    return None


def namespace_stub(namespace: ModuleType) -> str:
    values = members(namespace) | {name: value for name, value in vars(namespace).items() if name == "__version__"}
    origins = {name: origin_of(name, value) for name, value in values.items()}
    stub, lines = Stub(values), []
    stub.exported = {(origin, name) for name, origin in origins.items() if origin}
    for name, value in values.items():
        if origins[name]:
            continue
        if inspect.isfunction(value):
            lines += stub.function(name, value)
        elif not isinstance(value, type):
            lines.append(f"{name}: {None if value is None else stub.refer_to_class(type(value))}")
        elif home_of(value):
            lines.append(f"{name} = {stub.refer_to_class(value)}")
        else:  # it is generated, and those with no base are the likes of `FloatTensor`
            bases = [Tensor if base is object else base for base in value.__bases__]
            lines.append(f"class {name}({', '.join(map(stub.refer_to_class, bases))}): ...")
    return stub.text(lines)


def formatted(stubs: dict[Path, str]) -> dict[Path, str]:
    with tempfile.TemporaryDirectory() as folder:
        drafts = {path: Path(folder, f"{number}.pyi") for number, path in enumerate(stubs)}
        for path, draft in drafts.items():
            draft.write_text(stubs[path])
        for command in ["check", "--select", "I", "--fix"], ["format"]:
            subprocess.run([sys.executable, "-m", "ruff", *command, "-q", "--no-cache", folder], cwd=ROOT, check=True)
        return {path: draft.read_text() for path, draft in drafts.items()}


def main() -> None:
    gathering = [module for module in list(namespaces()) if "__getattr__" in vars(module)]
    stubs = {Path(module.__file__).with_suffix(".pyi"): namespace_stub(module) for module in gathering}
    for path, stub in formatted(stubs | {METHODS: methods_stub()}).items():
        if "--check" not in sys.argv:
            path.write_text(stub)
        elif not path.exists() or path.read_text() != stub:
            sys.exit(f"{path} is out of date. Run scripts/write_stubs.py.")


if __name__ == "__main__":
    main()
