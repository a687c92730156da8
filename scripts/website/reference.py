"""Writes the API reference: a page of Markdown for each public namespace, and one for `Tensor`."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Iterator
from enum import Enum
from typing import Any

import fluvial
from fluvial import Tensor
from scripts.website.namespaces import Namespace, docstring, is_property, own_members
from scripts.website.signatures import property_signature, signature, value_signature

INTRODUCTION = """\
# API reference

These pages are made from the package's signatures and docstrings. OneFlow's second spellings are under
[From OneFlow](../from-oneflow.md).

- A name that PyTorch has too behaves as it does there, but for [the listed differences](../differences.md).
- The examples run as tests. In them, `flow` is `fluvial` and `np` is `numpy`. A bare name is the entry's own, or a
  neighbour's.
"""
AS_IN_PYTORCH = "Names that PyTorch has too behave as they do there, but for [these differences](../differences.md)."
TENSOR = "fluvial.Tensor"
# A star such as that of *.pt. Code and *emphasis* are matched only to be passed over.
NOT_EMPHASIS = re.compile(r"(`+)[\s\S]*?\1|\*\w+\*|\*")


class Reference:
    def __init__(self) -> None:
        self.root = Namespace.of(fluvial)
        # For each public path, the page under api/ that has it.
        self.pages_by_path = {namespace.path: namespace.path for namespace in self.root.walk()}
        # By identity, since tensors and dtypes compare in their own ways. An inner namespace wins over the top level.
        self.paths_by_id: dict[int, str] = {}
        for namespace in self.root.walk():
            for name, value in namespace.members.items():
                path = self.paths_by_id[id(value)] = f"{namespace.path}.{name}"
                self.pages_by_path.setdefault(path, namespace.path)
        self.classes = {value for each in self.root.walk() for value in each.members.values() if inspect.isclass(value)}
        self.pages_by_path |= {f"{TENSOR}.{name}": TENSOR for name in self._members(Tensor)} | {TENSOR: TENSOR}

    def address(self, path: str) -> str | None:
        """Where `path` is described, from the reference's folder."""
        page = self.pages_by_path.get(path)
        return page and (f"{page}.md" if page == path else f"{page}.md#{path}")

    def pages(self) -> Iterator[tuple[str, str]]:
        """The name and the text of each file."""
        yield "index.md", "\n\n".join([INTRODUCTION, self._contents([self.root, *self.root.children])])
        yield f"{TENSOR}.md", "\n\n".join(self._tensor_page())
        for namespace in self.root.walk():
            yield f"{namespace.path}.md", "\n\n".join(self._page(namespace))

    def navigation(self, folder: str) -> list[Any]:
        def branch(namespace: Namespace) -> dict[str, Any]:
            pages = [{each.path.removeprefix("fluvial."): f"{folder}/{each.path}.md"} for each in namespace.walk()]
            return pages[0] if len(pages) == 1 else {namespace.path.removeprefix("fluvial."): pages}

        first = [{"fluvial": f"{folder}/fluvial.md"}, {"Tensor": f"{folder}/{TENSOR}.md"}]
        return [
            {"Overview": f"{folder}/index.md"},
            *first,
            {"Namespaces": [branch(child) for child in self.root.children]},
        ]

    def _members(self, cls: type) -> dict[str, Any]:
        return own_members(cls, self.classes)

    def _link(self, path: str) -> str:
        return f"[`{path.removeprefix('fluvial.')}`]({self.address(path)})"

    def _contents(self, namespaces: list[Namespace]) -> str:
        rows = (f"| {self._link(each.path)} | {_prose(_summary(each.module))} |" for each in namespaces)
        return "\n".join(["| Namespace | Holds |", "|---|---|", *rows])

    def _page(self, namespace: Namespace) -> Iterator[str]:
        yield f"# {namespace.path}"
        yield _prose(docstring(namespace.module))
        if namespace.children and namespace is not self.root:
            yield self._contents(namespace.children)
        kinds: dict[str, list[str]] = {"Classes": [], "Functions": [], "Values": []}
        for name, value in namespace.members.items():
            path = f"{namespace.path}.{name}"
            if value is Tensor:
                kinds["Classes"] += _heading(path), f"It has [a page of its own]({TENSOR}.md)."
            elif inspect.isclass(value):
                kinds["Classes"] += self._class(path, value)
            elif inspect.isroutine(value) or isinstance(value, functools.partial):
                kinds["Functions"] += _heading(path), _signature(signature(path, value)), _prose(docstring(value))
            else:
                kinds["Values"] += _heading(path), *_value(path, value)
        for kind, entries in kinds.items():
            if entries:
                yield from (f"## {kind}", *entries)
        if namespace.members:
            yield from ("---", AS_IN_PYTORCH)

    def _class(self, path: str, cls: type) -> Iterator[str]:
        yield _heading(path)
        if issubclass(cls, Enum):
            yield from (_signature(value_signature(f"{path}.{member.name}", member)) for member in cls)
        else:
            yield _signature(signature(f"class {path}", cls))
        yield _prose(docstring(cls))
        ancestors = [base for base in cls.__mro__[1:] if base in self.classes]
        if bases := [base for base in ancestors if not any(base in other.__mro__[1:] for other in ancestors)]:
            yield f"A subclass of {' and '.join(self._link(self.paths_by_id[id(base)]) for base in bases)}."
        members = self._members(cls)
        for name, member in members.items():
            # An override without a docstring has nothing to add, except for the arguments of a layer's `forward`.
            if (text := docstring(member)) or name == "forward" or not any(hasattr(base, name) for base in bases):
                yield f'<div class="member" id="{path}.{name}" markdown>'
                yield from (_signature(_member(cls, name)), _prose(text), "</div>")

    def _tensor_page(self) -> Iterator[str]:
        yield from (f"# {TENSOR}", _prose(docstring(Tensor)), AS_IN_PYTORCH)
        yield "Where a method's text speaks of `input`, that is the tensor itself."
        members = self._members(Tensor)
        for title, wants_properties in ("Properties", True), ("Methods", False):
            yield f"## {title}"
            for name, member in members.items():
                if is_property(member) == wants_properties:
                    yield from (_heading(f"{TENSOR}.{name}"), _signature(_member(Tensor, name)))
                    yield self._method_text(name, member)

    def _method_text(self, name: str, method: Any) -> str:
        """A method that is made from a function refers to it for the rest."""
        text, function = docstring(method), self.root.members.get(name)
        if function and text == docstring(function) and text != _summary(method):
            return f"{_prose(_summary(method))} See [`fluvial.{name}`]({self.address(f'fluvial.{name}')})."
        return _prose(text)


def _member(cls: type, name: str) -> str:
    member, title = getattr(cls, name), f"{cls.__name__}.{name}"
    if is_property(member):
        return property_signature(title, member)
    is_static = inspect.ismethod(member) or isinstance(inspect.getattr_static(cls, name), staticmethod)
    return signature(title, member, drop_first=not is_static)


def _value(path: str, value: Any) -> Iterator[str]:
    yield _signature(value_signature(path, value))
    if type(value).__name__.startswith("_"):  # a class that has no entry of its own
        yield _prose(docstring(value))


def _heading(path: str) -> str:
    title = path.rpartition(".")[2].replace("_", r"\_")
    return f"### {title} {{ #{path} .entry }}"


def _signature(html: str) -> str:
    return f'<p class="signature">{html}</p>'


def _summary(value: Any) -> str:
    return docstring(value).partition("\n\n")[0].replace("\n", " ")


def _prose(text: str) -> str:
    """A docstring as Markdown."""
    text = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE)
    text = NOT_EMPHASIS.sub(lambda match: r"\*" if match[0] == "*" else match[0], text)
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\g<0>](../\1)", text)
