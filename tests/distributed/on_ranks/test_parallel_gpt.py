"""One GPT under every parallel plan."""

import functools

import numpy as np
import pytest

import fluvial as flow
from fluvial.models import GPT, GPTConfig, ParallelPlan
from fluvial.trainer import demo
from tests.distributed.on_ranks.layouts import ALL, WORLD, B, counting

CONFIG = GPTConfig(vocab_size=13, context=8, layers=2, heads=6, width=24, dropout=0.1)
KINDS = "data", "tensor", "pipeline"


def make_model(kind):
    flow.manual_seed(0)
    model = GPT(CONFIG).parallelize(ParallelPlan(kind))
    flow.manual_seed(1)
    return model


def batch(seed):
    tokens = (np.random.default_rng(seed).integers(13, size=(6, 1)) + np.arange(9)) % 13
    return flow.tensor(tokens[:, :-1]), flow.tensor(tokens[:, 1:])


@functools.cache
def losses(kind, make_step):
    model = make_model(kind)
    step = make_step(model, flow.optim.AdamW(model.parameters(), lr=0.01))
    return [step(*batch(seed)).item() for seed in range(20)]


@pytest.mark.parametrize("make_step", [demo.eager_step, demo.TrainingStep], ids=["eager", "graph"])
@pytest.mark.parametrize("kind", KINDS)
def test_training_follows_the_losses_of_one_process(kind, make_step):
    expected = losses("none", demo.eager_step)
    assert expected[-1] < expected[0] / 2
    np.testing.assert_allclose(losses(kind, make_step), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_generation_gives_the_tokens_of_one_process(kind):
    def generated(model):
        return [model.eval().generate(flow.tensor([[1, 2, 3]]), 7, temperature=heat).tolist() for heat in (0, 1)]

    assert generated(make_model(kind)) == generated(make_model("none"))


def test_a_plan_can_be_changed_and_undone():
    model, (tokens, _) = make_model("none").eval(), batch(0)
    expected = model(tokens)[0].numpy(force=True)
    for kind in *KINDS, "none":
        logits, _ = model.parallelize(ParallelPlan(kind))(tokens)
        np.testing.assert_allclose(logits.numpy(force=True), expected, atol=1e-5)
    assert logits.is_local


@pytest.mark.skipif(WORLD not in (2, 3), reason="needs ranks that share the heads evenly")
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "static"])
def test_a_tensor_parallel_block_makes_two_all_reduces_each_way(compiled):
    block = make_model("tensor").blocks[0]
    assert block.mlp.up.weight.to_local().shape == (4 * CONFIG.width // WORLD, CONFIG.width)
    run = flow.compile(block, static=True) if compiled else block
    for _ in range(2):
        x = flow.randn(6, 8, CONFIG.width, placement=ALL, sbp=B, requires_grad=True)
        with counting() as forward:
            y, _ = run(x)
        with counting() as backward:
            y.backward(flow.ones_like(y))
        assert forward == backward == {"all_reduce": 2}
    assert all(parameter.grad.sbp == parameter.sbp for parameter in block.parameters())


@pytest.mark.skipif(WORLD not in (2, 3), reason="needs ranks that share the batch and the heads evenly")
@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_step_gathers_nothing(kind):
    model = make_model(kind)
    step = demo.eager_step(model, flow.optim.AdamW(model.parameters()))
    with counting() as made:
        step(*batch(0))
    if kind == "pipeline":  # activations and the tied weight go one way, and their gradients the other
        assert made in ({"send": 2, "receive": 2}, {})
    elif kind == "tensor":
        assert made == {"all_reduce": 4 * CONFIG.layers}
    else:
        assert made.keys() == {"all_reduce"} and made["all_reduce"] <= len(list(model.parameters())) + 4
