import numpy as np
import pytest

import fluvial

# These only gather functions, whose examples run in the files that define them.
_NAMESPACES = "__init__", "fft", "linalg", "ops/*__init__", "nn/functional/__init__"
collect_ignore_glob = [f"src/fluvial/{name}.py" for name in _NAMESPACES]
collect_ignore = ["src/fluvial/mock/site"]  # importing its files turns the aliases on
collect_ignore += ["tests/ops/new_ops.py"]  # importing it gives `Tensor` new methods


@pytest.fixture(autouse=True)
def _names_for_doctests(doctest_namespace):
    doctest_namespace.update(flow=fluvial, np=np)
    fluvial.manual_seed(0)


@pytest.fixture(autouse=True)
def _empty_folder_for_doctests(request):
    """Examples then write files under plain names, as a reader would."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
