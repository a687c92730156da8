"""A new pointwise primitive and a new composite need one source file and one row each, and then work in every mode."""

import runpy
from pathlib import Path

import pytest
import torch

import fluvial as flow
from tests.ops import test_derivatives as derivatives
from tests.ops import test_modes as modes
from tests.ops import test_values as values
from tests.ops.checks import assert_same
from tests.ops.rows import Op, call, x

DEFINITIONS = {"gudermannian": lambda x: x.sinh().atan(), "haversine": lambda x: (1 - x.cos()) / 2}


@pytest.fixture(scope="module", params=DEFINITIONS)
def op(request):
    """The row of an op that both libraries have for as long as these tests last."""
    name, before = request.param, set(vars(flow.Tensor))
    source = runpy.run_path(str(Path(__file__).with_name("new_ops.py")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flow, name, source[name], raising=False)
        patch.setattr(torch, name, DEFINITIONS[name], raising=False)
        yield Op(name, call(x(3, 37)), call(x()), call(x(0, 3)))
    for added in set(vars(flow.Tensor)) - before:
        delattr(flow.Tensor, added)


CHECKS = [derivatives.test_first_derivative, derivatives.test_second_derivative, derivatives.test_batched_gradient]
CHECKS += [derivatives.test_forward_derivative, modes.test_compiled, modes.test_static, modes.test_numpy_backend]
CHECKS += [modes.test_vmap, modes.test_meta_device, values.test_out]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_the_row_passes(op, check):
    check(op)


def test_it_is_a_method_and_works_in_place_and_on_global_tensors(op):
    given = flow.linspace(-2, 2, 6)
    expected = DEFINITIONS[op.name](torch.linspace(-2, 2, 6))
    spread = getattr(given.to_global(flow.placement.all("cpu"), flow.sbp.split(0)), op.name)()
    assert spread.sbp == (flow.sbp.split(0),)
    assert getattr(given, f"{op.name}_")() is given
    assert_same([spread.to_local(), given], [expected, expected])
