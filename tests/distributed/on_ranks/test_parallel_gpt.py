"""One GPT under every parallel plan."""

import functools

import numpy as np
import pytest

import fluvial as flow
from fluvial.models import GPT, GPTConfig, ParallelPlan
from tests.distributed.on_ranks.layouts import ALL, WORLD, B, bytes_sent, counting, held_bytes
from tests.distributed.on_ranks.training import STEPS, Step

CONFIG = GPTConfig(vocab_size=13, context=8, layers=2, heads=12, width=48, dropout=0.1)
KINDS = "data", "tensor", "pipeline"
MIXES = {4: [(2, 2, 1), (2, 1, 2), (1, 2, 2)], 8: [(2, 2, 2)]}.get(WORLD, [])  # data, tensor, pipeline
in_even_shares = pytest.mark.skipif(WORLD not in (2, 3, 4), reason="needs ranks that share the heads evenly")


def make_model(plan, config=CONFIG):
    flow.manual_seed(0)
    model = GPT(config).parallelize(ParallelPlan(plan) if isinstance(plan, str) else plan)
    flow.manual_seed(1)
    return model


def make_step(mode, model, steps=1, stage=None):
    optimizer = flow.optim.AdamW(model.parameters(), lr=0.003)
    step = STEPS[mode](model, optimizer, steps, GPT.loss)
    if stage and mode == "graph":
        step.config.enable_zero(stage=stage, shard_min_size=1)
    elif stage:
        flow.parallel.enable_zero(optimizer, stage, shard_min_size=1)
    return step


def automatic_step(model, steps=1):
    step = make_step("graph", model, steps)
    step.config.enable_auto_parallel()
    step.config.enable_auto_parallel_ignore_user_sbp_config()
    return step


def batch(seed, rows=24):
    tokens = (np.random.default_rng(seed).integers(13, size=(rows, 1)) + np.arange(9)) % 13
    return flow.tensor(tokens[:, :-1]), flow.tensor(tokens[:, 1:])


def losses(step):
    return np.concatenate([step(*batch(seed)).numpy().ravel() for seed in range(20)])


@functools.cache
def local_losses(steps):
    expected = losses(make_step("eager", make_model("none"), steps))
    assert expected[-1] < expected[0] / 2
    return expected


def assert_follows_one_process(make, steps):
    expected = local_losses(steps)
    np.testing.assert_allclose(losses(make()), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("mode", STEPS)
@pytest.mark.parametrize("kind,stage", [*((kind, None) for kind in KINDS), ("data", 1), ("data", 2), ("data", 3)])
def test_training_follows_one_process(kind, stage, mode):
    steps = 2 if kind == "pipeline" or stage == 2 else 1
    assert_follows_one_process(lambda: make_step(mode, make_model(kind), steps, stage), steps)


@pytest.mark.parametrize("mode,stage", [("eager", None), ("graph", None), ("graph", 3), ("eager", 1)])
@pytest.mark.parametrize("sizes", MIXES, ids=str)
def test_mixed_plans_follow_one_process(sizes, stage, mode):
    plan = ParallelPlan(**dict(zip(KINDS, sizes)))
    assert_follows_one_process(lambda: make_step(mode, make_model(plan), 3, stage), 3)


@pytest.mark.parametrize("plan", ["data", *MIXES], ids=str)
def test_an_automatic_plan_follows_one_process(plan):
    plan, steps = (plan, 1) if plan == "data" else (ParallelPlan(**dict(zip(KINDS, plan))), 3)
    assert_follows_one_process(lambda: automatic_step(make_model(plan), steps), steps)


@in_even_shares
@pytest.mark.parametrize("rows", [12, 480], ids=["few_rows", "many_rows"])
def test_an_automatic_plan_sends_no_more_than_the_best_by_hand(rows):
    def sent_by(step):
        step(*batch(0, rows))
        with bytes_sent() as sent:
            step(*batch(1, rows))
        return flow.tensor([sent.total()]).to_global(ALL, flow.sbp.partial_sum).item()

    step = automatic_step(make_model("data"))
    assert sent_by(step) <= min(sent_by(make_step("graph", make_model(kind))) for kind in ("data", "tensor"))
    assert int(repr(step).partition("Each does ")[2].partition("%")[0]) < 100 / WORLD + 5


@pytest.mark.skipif(WORLD != 4, reason="the bound is for four ranks")
def test_zero_3_holds_little_more_than_a_quarter():
    model = make_model("data", GPTConfig(vocab_size=256, context=64, layers=2, heads=4, width=128))
    optimizer = flow.optim.AdamW(model.parameters())
    step = Step(model, optimizer, 1, GPT.loss)
    step.config.enable_zero(stage=3)
    step(*batch(0))
    tensors = [*model.parameters(), *(x for entry in optimizer.state.values() for x in entry.values())]
    assert held_bytes(tensors) <= 0.26 * sum(x.nbytes for x in tensors)


@pytest.mark.parametrize("kind", KINDS)
def test_generation_gives_the_tokens_of_one_process(kind):
    def generated(model):
        return [model.eval().generate(flow.tensor([[1, 2, 3]]), 7, temperature=heat).tolist() for heat in (0, 1)]

    assert generated(make_model(kind)) == generated(make_model("none"))


def test_a_plan_can_be_changed_and_undone():
    model, (tokens, _) = make_model("none").eval(), batch(0)
    expected = model(tokens)[0].numpy(force=True)
    for plan in *map(ParallelPlan, KINDS), ParallelPlan(data=1, tensor=WORLD), ParallelPlan():
        logits, _ = model.parallelize(plan)(tokens)
        np.testing.assert_allclose(logits.numpy(force=True), expected, atol=1e-5)
    assert logits.is_local
    with pytest.raises(ValueError, match="multiply to the number of ranks"):
        ParallelPlan(data=WORLD, tensor=2)


@in_even_shares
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


@in_even_shares
@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_step_gathers_nothing_large(kind):
    step, (tokens, targets) = make_step("eager", make_model(kind)), batch(0)
    with counting() as made, bytes_sent() as sent:
        step(tokens, targets)
    if kind == "pipeline":  # activations and the tied weight go one way, and their gradients the other
        assert made in ({"send": 2, "receive": 2}, {})
    elif kind == "tensor":  # besides the blocks', one for the embedding and one for the head; the rest are by token
        by_token = 4 * tokens.numel()
        assert sent.total() <= 2 * (WORLD - 1) / WORLD * ((4 * CONFIG.layers + 2) * CONFIG.width + 8) * by_token
    else:
        assert made.keys() == {"all_reduce"} and made["all_reduce"] <= 4
