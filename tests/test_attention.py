"""Attention with dropout, and under huge masks, in every mode."""

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.nn import functional as F
from fluvial.testing import assert_close
from fluvial.utils.checkpoint import checkpoint

RATE = 0.3


def tiled(q, k, v, mask=None, rate=RATE, causal=False):
    return F.scaled_dot_product_attention(q, k, v, mask, rate, causal)


def formula(q, k, v, mask=None, rate=RATE, causal=False):
    scores = q @ k.mT / q.shape[-1] ** 0.5 + (0 if mask is None else mask)
    if causal:
        scores = scores.masked_fill(flow.ones(scores.shape[-2:]).triu(1).bool(), -np.inf)
    return F.dropout(scores.softmax(-1), rate) @ v


def inputs(queries=19, keys=23, batch=(2, 3), dtype=flow.float32):
    flow.manual_seed(0)
    return [flow.randn(*batch, length, 8, dtype=dtype, requires_grad=True) for length in (queries, keys, keys)]


def derivatives(function, *operands, orders=1, seed=1):
    """The result and its gradients, after seeding unless `seed` is None."""
    if seed is not None:
        flow.manual_seed(seed)
    found = last = [function(*operands)]
    for order in range(orders):
        last = flow.autograd.grad(sum(x.sin().sum() for x in last), operands, create_graph=order + 1 < orders)
        found = [*found, *last]
    return found


def check(actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("rate", [RATE, 1e-9, 1.0])
@pytest.mark.parametrize("lengths", [(19, 23), (1, 130), (261, 259)], ids=str)
def test_the_mask_is_that_of_dropout_on_the_whole_weights(lengths, rate, causal):
    operands = inputs(*lengths)
    check(*(derivatives(lambda *x, f=f: f(*x, rate=rate, causal=causal), *operands) for f in (tiled, formula)))


@pytest.mark.parametrize("has_mask", [False, True])
def test_higher_derivatives_and_the_masks_gradient(has_mask):
    operands = inputs(dtype=flow.float64) + [flow.randn(19, 23, dtype=flow.float64, requires_grad=True)] * has_mask
    assert_close(*(derivatives(f, *operands, orders=3) for f in (tiled, formula)), rtol=1e-7, atol=1e-6)


def test_forward_mode():
    operands = tuple(x.detach() for x in inputs())
    check(*([flow.manual_seed(1), flow.func.jvp(f, operands, operands)][1] for f in (tiled, formula)))


def test_broadcast_operands_get_a_mask_for_each_matrix():
    _, k, v = inputs()
    q = flow.randn(19, 8, requires_grad=True)
    check(*(derivatives(f, q, k, v) for f in (tiled, formula)))


def test_bfloat16_and_the_decomposed_op_draw_the_same():
    operands = inputs()
    expected = derivatives(tiled, *operands)
    assert_close(
        derivatives(lambda *x: tiled(*(y.bfloat16() for y in x)).float(), *operands), expected, rtol=0, atol=0.1
    )
    with flow.autograd.decomposed():
        check(derivatives(tiled, *operands), expected)


@pytest.mark.parametrize("randomness", ["same", "different"])
@pytest.mark.parametrize("in_dims", [0, (None, 1, None)], ids=str)
def test_vmap(randomness, in_dims):
    operands = inputs()
    if in_dims:
        operands[0], operands[2] = (x[:, 0].detach().requires_grad_() for x in operands[::2])
    check(*(derivatives(flow.vmap(f, in_dims, randomness=randomness), *operands) for f in (tiled, formula)))


def test_vmap_varies_the_mask_of_unbatched_operands_only_if_asked():
    operands = inputs()
    for randomness in "same", "different":
        first, second = flow.vmap(lambda _: tiled(*operands), randomness=randomness)(flow.zeros(2))
        assert flow.equal(first, second) == (randomness == "same")
    with pytest.raises(RuntimeError, match="randomness"):
        flow.vmap(tiled)(*operands)


def test_batched_gradients_share_the_mask():
    def jacobian(f):
        flow.manual_seed(1)
        return flow.func.jacrev(f, (0, 1, 2))(*operands)

    operands = inputs(3, 5, (2,))
    check(jacobian(tiled), jacobian(formula))


@pytest.mark.parametrize(
    "wrap",
    [
        flow.compile,
        lambda f: flow.compile(f, static=True),
        lambda f: lambda *x: checkpoint(f, *x),
    ],
    ids=["compiled", "static", "checkpointed"],
)
def test_each_call_draws_what_an_eager_one_would(wrap):
    def steps(f):
        flow.manual_seed(1)
        return [derivatives(f, *operands, seed=None) for _ in range(4)]

    operands = inputs()
    actual = steps(wrap(lambda q, k, v: tiled(q * 1, k, v) * 1))
    check(actual, steps(formula))
    assert not flow.equal(actual[-1][0], actual[-2][0])


def test_a_checkpoint_inside_a_static_plan():
    operands = inputs()
    step = flow.compile(lambda *x: derivatives(lambda *y: checkpoint(tiled, *y).cos(), *x, seed=None), static=True)
    for seed in range(3):
        flow.manual_seed(seed)
        check(step(*operands), derivatives(lambda *x: formula(*x).cos(), *operands, seed=seed))


def test_new_lengths_and_rates_make_no_new_kernels():
    derivatives(tiled, *inputs())
    before = flow.compiler.kernel_count()
    for lengths, batch, rate in ((300, 140), (2, 3), 0.1), ((2, 7), (5, 2), 0.5):
        derivatives(lambda *x, rate=rate: tiled(*x, rate=rate), *inputs(*lengths, batch))
    assert flow.compiler.kernel_count() == before


@pytest.mark.parametrize("orders", [1, 2])
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize(
    ("dtype", "mask_dtype"),
    [("float32",) * 2, ("float64",) * 2, ("bfloat16",) * 2, ("float16",) * 2, ("bfloat16", "float32")],
)
def test_a_row_under_the_lowest_finite_mask_matches_pytorchs_formula(dtype, mask_dtype, queries, orders):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal((2, 2, length, 8)) / 2 for length in (queries, 150, 150)]
    hidden = rng.random((2, 1, queries, 150)) < 0.5
    hidden[0, :, 0] = True

    def results(lib):
        operands = [lib.tensor(x).to(getattr(lib, dtype)).requires_grad_() for x in arrays]
        mask = lib.zeros(hidden.shape, dtype=getattr(lib, mask_dtype))
        mask = mask.masked_fill(lib.tensor(hidden), lib.finfo(mask.dtype).min)
        found = last = [lib.nn.functional.scaled_dot_product_attention(*operands, mask)]
        for order in range(orders):
            last = lib.autograd.grad(sum(x.exp().sum() for x in last), operands, create_graph=order + 1 < orders)
            found = [*found, *last]
        return [x.detach().double().numpy() for x in found]

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = results(torch)
    tolerance = {"float64": 1e-10, "float32": 1e-4}.get(dtype, 0.05)
    for actual, wanted in zip(results(flow), expected):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * abs(wanted).max())
