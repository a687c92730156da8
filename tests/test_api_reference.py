"""The site's API reference has every public name, with a true signature."""

import html
import inspect
import re

import pytest

import fluvial as flow
from fluvial.core.errors import Unsupported
from scripts.public_names import namespaces
from scripts.website.namespaces import docstring, own_members
from scripts.website.reference import Reference


@pytest.fixture(scope="module")
def text():
    """The pages, without their tags."""
    return html.unescape(re.sub(r"</?(b|p|span|var)\b.*?>", "", "\n".join(dict(Reference().pages()).values())))


def test_each_public_name_has_an_entry(text):
    anchors = set(re.findall(r"\{ #([\w.]+) ", text)) | set(re.findall(r"^# (fluvial.*)", text, re.MULTILINE))
    for module in namespaces():
        home = module.__name__ if module.__name__ in anchors else module.__name__.rpartition(".")[0]
        for name in module.__all__:
            value = getattr(module, name)
            is_layer = home.startswith("fluvial.nn.modules") and getattr(flow.nn, name, None) is value
            assert f"{'fluvial.nn' if is_layer else home}.{name}" in anchors or isinstance(
                value, Unsupported | type(flow)
            )
    assert {"fluvial.Tensor.add_", "fluvial.Tensor.grad", "fluvial.Tensor.to_global"} <= anchors


def test_each_class_function_and_member_has_a_docstring():
    reference, bare = Reference(), []
    for namespace in reference.root.walk():
        for name, value in namespace.members.items():
            if (inspect.isclass(value) or inspect.isroutine(value)) and not docstring(value):
                bare.append(f"{namespace.path}.{name}")
            for member in own_members(value, reference.classes) if inspect.isclass(value) else ():
                definitions = [getattr(base, member) for base in value.__mro__ if member in vars(base)]
                # An override is described by its base: by a docstring, or for a plain attribute, by the class's.
                if not any(each is None or docstring(each) for each in definitions):
                    bare.append(f"{namespace.path}.{name}.{member}")
    assert not bare


def test_examples_need_no_pytest(text):
    assert "getfixture" not in text


@pytest.mark.parametrize(
    "line",
    [
        # An alias is spelled out, and `out` comes from a decorator.
        "fluvial.nansum(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, "
        "dtype: dtype | None = None, out=None) → Tensor",
        "Tensor.add_(other: Tensor | complex, *, alpha: complex = 1) → Tensor",
        "Tensor.shape: Size",
        "class fluvial.nn.ReLU(inplace: bool = False)",
        "fluvial.long = fluvial.int64",
    ],
)
def test_a_signature(text, line):
    assert line in text.splitlines()
