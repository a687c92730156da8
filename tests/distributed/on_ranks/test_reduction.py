"""Gradients of global leaves are summed in buckets, while the backward pass goes on."""

import numpy as np
import pytest

import fluvial as flow
from fluvial.autograd import reduction
from fluvial.distributed import transport
from tests.distributed.on_ranks.layouts import ALL, ALL_BUT_FIRST, WORLD, B, P, S, assert_close, counting, spread
from tests.distributed.on_ranks.training import STEPS, WIDTH, Step, adam, batch, local_losses, loss_of, losses, network

pytestmark = pytest.mark.skipif(WORLD == 1, reason="one rank has nothing to add up")


@pytest.fixture
def a_bucket_for_each_layer(monkeypatch):
    monkeypatch.setattr(reduction, "BUCKET_BYTES", 8 * WIDTH * (WIDTH + 1))


def assert_local_gradients(model, *seeds):
    local = network()
    for seed in seeds:
        loss_of(local, batch(seed)).backward()
    for mine, theirs in zip(model.parameters(), local.parameters()):
        assert_close(mine.grad, theirs.grad.numpy())


@pytest.mark.parametrize("placement", [ALL, ALL_BUT_FIRST], ids=["all", "some"])
def test_small_gradients_share_one_collective(placement):
    model = network(placement)
    with counting() as made:
        loss_of(model, batch(0, S(0), placement)).backward()
    assert made.total() <= 1
    assert all(parameter.grad.sbp == (B,) for parameter in model.parameters())
    assert_local_gradients(model, 0)


def test_a_full_bucket_leaves_before_the_pass_ends(a_bucket_for_each_layer):
    model, seen = network(ALL), []
    hidden = model[:2](batch(0, S(0)))
    hidden.register_hook(lambda grad: seen.append(transport.traffic["all_reduce"]))
    before = transport.traffic["all_reduce"]
    loss_of(model[2:], hidden).backward()
    assert seen == [before + 2]
    assert_local_gradients(model, 0)


def test_a_compiled_step_computes_while_its_buckets_travel(a_bucket_for_each_layer):
    model, x = network(ALL), batch(0, S(0))
    step = Step(model, adam(model.parameters()))
    step(x)
    with flow.profiler.profile() as taken:
        step(x)
    names = " ".join(event.name for event in taken.events())
    assert "MatMul" in names[names.index("BeginSum") : names.index("EndSum")]


def test_no_sync_puts_the_sum_off():
    model = network(ALL)
    loss_of(model, batch(0, S(0))).backward()
    with counting() as made, flow.parallel.no_sync():
        for seed in 1, 2:
            loss_of(model, batch(seed, S(0))).backward()
    assert not made and model[0].weight.grad.sbp == (P,)
    assert_local_gradients(model, 0, 1, 2)
    loss_of(model, batch(3, S(0))).backward()
    assert model[0].weight.grad.sbp == (B,)
    assert_local_gradients(model, 0, 1, 2, 3)


@pytest.mark.parametrize("mode", STEPS)
def test_accumulation_sums_once_in_a_step(mode):
    model = network(ALL)
    step = STEPS[mode](model, adam(model.parameters()), steps=2)
    np.testing.assert_allclose(losses(step), local_losses(adam, steps=2), rtol=1e-7)
    x = batch(0, B)
    step = STEPS[mode](model, adam(model.parameters()), 2, lambda model, x: loss_of(model, x.to_global(sbp=S(0))))
    with counting() as made:
        step(x)
    assert made == {"all_reduce": 1}


def test_hooks_see_the_whole_gradient_and_leaves_share_no_memory():
    a, b = (spread(np.ones(3), B).requires_grad_() for _ in range(2))
    seen = []
    a.register_post_accumulate_grad_hook(lambda leaf: seen.append((leaf.grad.sbp, leaf.grad.tolist())))
    ((a + b) * spread(np.ones((WORLD, 3)), S(0))).sum().backward()
    assert seen == [((B,), [WORLD] * 3)]
    a.grad.zero_()
    assert b.grad.tolist() == [WORLD] * 3
    with flow.parallel.no_sync():
        (a * spread(np.ones((WORLD, 3)), S(0))).sum().backward()
    assert seen[1:] == [((P,), [WORLD] * 3)]


@pytest.mark.parametrize("dtype", [flow.bfloat16, flow.float32, flow.complex64])
def test_buckets_keep_dtypes_and_strides(dtype):
    weights = [spread(np.ones((2, 3)), B).to(kind).t().detach().requires_grad_() for kind in (dtype, flow.float64)]
    x = spread(np.ones((WORLD, 3, 2)), S(0))
    sum((x.to(w.dtype) * w).abs().sum() for w in weights).backward()
    for w in weights:
        assert (w.grad.dtype, w.grad.stride(), w.grad.tolist()) == (w.dtype, w.stride(), [[WORLD] * 2] * 3)
