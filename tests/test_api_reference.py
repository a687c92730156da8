"""The site's API reference has every public name, with a true signature."""

import html
import re

import pytest

import fluvial as flow
from fluvial.core.errors import Unsupported
from scripts.public_names import namespaces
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
