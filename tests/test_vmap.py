import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.func import vmap


def sample(framework, *shape):
    return framework.tensor(np.random.default_rng(len(shape)).standard_normal(shape))


@pytest.mark.parametrize("in_dims", [0, (1, None), (-1, 0), (None, {"y": 1})])
@pytest.mark.parametrize("out_dims", [0, 1, (-1, 0)])
def test_dims_match_pytorch(in_dims, out_dims):
    def mapped(framework):
        def function(x, named):
            return x.sum(0) * named["y"].sum(0), x.exp() + named["y"].sum()

        return framework.vmap(function, in_dims, out_dims)(sample(framework, 3, 3, 3), {"y": sample(framework, 3, 3)})

    for mine, theirs in zip(mapped(flow), mapped(torch), strict=True):
        np.testing.assert_allclose(mine.numpy(), theirs.numpy())


def test_nested_maps_give_an_outer_product():
    x = flow.arange(3.0)
    assert flow.equal(vmap(lambda a: vmap(lambda b: a * b)(x))(x), flow.outer(x, x))


def test_a_batched_scalar_promotes_as_a_scalar():
    assert vmap(lambda s: s * flow.ones(2))(flow.ones(3, dtype=flow.float64)).dtype == flow.float32


def test_the_tape_works_inside_the_map():
    def slope(x):
        x = x.detach().requires_grad_()
        return flow.autograd.grad(x.sin().sum(), x)[0]

    x = sample(flow, 4, 2)
    np.testing.assert_allclose(vmap(slope)(x).numpy(), np.cos(x.numpy()))


@pytest.mark.parametrize("draw", [lambda x: flow.rand(4), flow.rand_like])
def test_randomness(draw):
    x = flow.ones(3, 4)
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(draw)(x)
    assert len(np.unique(vmap(draw, randomness="same")(x).numpy())) == 4
    assert len(np.unique(vmap(draw, randomness="different")(x).numpy())) == 12


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda x: vmap(flow.add)(x, x[:1])),
        (ValueError, lambda x: vmap(flow.neg, in_dims=2)(x)),
        (ValueError, lambda x: vmap(flow.neg, in_dims=(0, 0))(x)),
        (ValueError, lambda x: vmap(lambda row: 3)(x)),
        (RuntimeError, lambda x: vmap(lambda row: row if row.sum() > 0 else -row)(x)),
        (RuntimeError, lambda x: vmap(lambda row: flow.zeros(2).copy_(row))(x)),
    ],
)
def test_misuse_raises(error, call):
    with pytest.raises(error, match="vmap"):
        call(flow.ones(2, 2))


def test_an_escaped_tensor_is_refused():
    kept = []
    vmap(lambda row: kept.append(row) or row)(flow.ones(2, 2))
    with pytest.raises(RuntimeError, match="escaped"):
        kept[0] + 1
