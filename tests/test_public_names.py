import importlib
import subprocess
import sys

import pytest
import torch

import fluvial as flow
from scripts.public_names import LIST, is_ours, namespaces


def test_no_public_name_or_parameter_comes_or_goes_unannounced():
    # In a fresh process, since libraries that other tests import may add attributes to classes.
    program = "from scripts.public_names import public_names; print(*public_names(), sep='\\n')"
    listed = subprocess.check_output([sys.executable, "-c", program], cwd=LIST.parents[1], text=True)
    present, recorded = set(listed.splitlines()), set(LIST.read_text().splitlines())
    changes = [f"+ {line}" for line in present - recorded] + [f"- {line}" for line in recorded - present]
    assert not changes, "\n".join(["If these are meant, run scripts/public_names.py:", *sorted(changes)])


@pytest.mark.parametrize("module", list(namespaces()), ids=lambda module: module.__name__)
def test_a_namespace_shows_its_public_names_alone(module):
    assert {name for name in dir(module) if not name.startswith("__")} == set(module.__all__)
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, type(module)):
            assert importlib.import_module(f"{module.__name__}.{name}") is value
        elif callable(value):
            assert is_ours(getattr(value, "func", value)), f"{name} is an imported helper"


@pytest.mark.parametrize("name", flow.return_types.__all__)
def test_return_types_are_what_the_ops_return(name):
    matrix, pivots = flow.eye(2), flow.tensor([1, 2], dtype=flow.int32)
    along = dict.fromkeys(["cummax", "cummin", "kthvalue", "max", "median", "min", "nanmedian", "topk"], 1)
    others = {"histogram": 2, "histogramdd": [2, 2], "lu_unpack": pivots, **along}
    others |= dict.fromkeys(["linalg_lstsq", "linalg_solve_ex", "triangular_solve"], matrix)
    op = getattr(flow.linalg, name.removeprefix("linalg_")) if name.startswith("linalg_") else getattr(flow, name)
    result = op(matrix, others[name]) if name in others else op(matrix)
    assert type(result) is getattr(flow.return_types, name)
    assert result._fields == getattr(torch.return_types, name).__match_args__
