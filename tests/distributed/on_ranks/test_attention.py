"""Attention's dropout on global tensors."""

import numpy as np
import pytest

import fluvial as flow
from fluvial.nn import functional as F
from tests.distributed.on_ranks.layouts import ALL, B


def attend(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, dropout_p=0.4, is_causal=True)


def derivatives(function, place):
    rng = np.random.default_rng(0)
    operands = [place(flow.tensor(rng.standard_normal((5, 4, length, 6)))).requires_grad_() for length in (7, 9, 9)]
    flow.manual_seed(0)
    out = function(*operands)
    first = flow.autograd.grad(out.sin().sum(), operands, retain_graph=True)
    again = flow.autograd.grad(out.sin().sum(), operands, create_graph=True)
    second = flow.autograd.grad(sum(x.sin().sum() for x in again), operands)
    return out, [x.numpy(force=True) for x in (out, *first, *second)]


@pytest.mark.parametrize(
    "function",
    [attend, flow.compile(attend, static=True), flow.vmap(attend, randomness="different")],
    ids=["eager", "static", "vmap"],
)
@pytest.mark.parametrize("dim", [None, 0, 1, 2, 3])
def test_every_layout_drops_what_one_process_does(dim, function):
    sbp = B if dim is None else flow.sbp.split(dim)
    out, actual = derivatives(function, lambda x: x.to_global(ALL, B).to_global(sbp=sbp))
    for ours, expected in zip(actual, derivatives(function, lambda x: x)[1]):
        np.testing.assert_allclose(ours, expected, atol=1e-10)
    assert out.sbp == (sbp,) or dim in (2, 3)
