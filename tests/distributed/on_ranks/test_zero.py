"""ZeRO changes what each rank holds, and nothing else."""

import numpy as np
import pytest

import fluvial as flow
from tests.distributed.on_ranks.layouts import ALL, GRID, WORLD, B, S, bytes_sent, held_bytes
from tests.distributed.on_ranks.training import STEPS, Step, adam, batch, eager_step, local_losses, losses, network


class Momentum(flow.optim.Optimizer):
    """As a user would write one."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @flow.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            speed = self.state[p].setdefault("speed", flow.zeros_like(p))
            p.sub_(speed.mul_(0.9).add_(p.grad), alpha=0.1)


def zero_step(mode, model, optimizer, steps=1, **settings):
    step = STEPS[mode](model, optimizer, steps)
    if mode == "graph":
        step.config.enable_zero(shard_min_size=1, **settings)
    else:
        flow.parallel.enable_zero(optimizer, shard_min_size=1, **settings)
    return step


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("mode", STEPS)
def test_training_follows_one_process(mode, stage, steps):
    model = network(ALL)
    optimizer = adam(model.parameters())
    got = losses(zero_step(mode, model, optimizer, steps, stage=stage))
    np.testing.assert_allclose(got, local_losses(adam, steps), rtol=1e-7)
    parameters = list(model.parameters())
    moments = [entry[name] for entry in optimizer.state.values() for name in ("exp_avg", "exp_avg_sq")]
    whole = sum(parameter.nbytes for parameter in parameters)
    assert held_bytes(moments) == 2 * whole / WORLD
    assert held_bytes(parameters) == (whole / WORLD if stage == 3 else whole)


@pytest.mark.parametrize("stage", [1, 3])
@pytest.mark.parametrize("make", [Momentum, flow.optim.Adafactor, lambda p: flow.optim.SGD(p, 0.1, 0.9)])
def test_other_optimizers_and_uneven_shares_on_a_grid(make, stage):
    model = network(GRID, [B, B], width=7)
    optimizer = make(model.parameters())
    got = losses(zero_step("eager", model, optimizer, stage=stage), [S(0), B], GRID, width=7)
    np.testing.assert_allclose(got, local_losses(make, width=7), rtol=1e-6)
    assert all(x.sbp != (B, B) for x in optimizer.state[model[0].weight].values() if x.shape == (7, 7))


@pytest.mark.skipif(WORLD == 1, reason="one rank sends nothing")
@pytest.mark.parametrize("stage,ratio", [(1, 1), (2, 1), (3, 1.5)])
def test_it_sends_what_data_parallelism_does_or_half_as_much_again(stage, ratio):
    def sent_in_a_step(make_step):
        model, x = network(ALL), batch(0, S(0))
        step = make_step(model, adam(model.parameters()))
        step(x)
        with bytes_sent() as sent:
            step(x)
        return sent.total()

    assert sent_in_a_step(lambda *given: zero_step("graph", *given, stage=stage)) <= ratio * sent_in_a_step(Step)


@pytest.mark.parametrize("stage", [1, 2])
def test_only_stage_one_keeps_whole_gradients_while_they_accumulate(stage):
    model = network(ALL)
    flow.parallel.enable_zero(adam(model.parameters()), stage, shard_min_size=1)
    with flow.parallel.no_sync():
        model(batch(0, S(0))).sum().backward()
    assert held_bytes([model[0].weight.grad]) == model[0].weight.nbytes / (WORLD if stage == 2 else 1)


def test_it_starts_midway_and_loads_a_plain_state():
    model = network(ALL)
    first = adam(model.parameters())
    got = [eager_step(model, first)(batch(0, S(0))).item()]
    flow.parallel.enable_zero(first, 3, shard_min_size=1)
    got.append(eager_step(model, first)(batch(1, S(0))).item())
    second = adam(model.parameters())
    flow.parallel.enable_zero(second, 2, shard_min_size=1)
    second.load_state_dict(first.state_dict())
    assert (model[0].weight.sbp, second.state[model[0].weight]["exp_avg"].sbp) == ((B,), (S(0),))
    got += [eager_step(model, second)(batch(seed, S(0))).item() for seed in (2, 3)]
    np.testing.assert_allclose(got, local_losses(adam), rtol=1e-7)


def test_clipping_and_autocast_leave_activations_split_by_batch():
    model = network(ALL, width=48).float()
    flow.parallel.enable_zero(adam(model.parameters()), 3, shard_min_size=1)
    with flow.autocast("cpu"):
        y = model(batch(0, S(0), rows=WORLD, width=48).float())
    assert y.sbp == (S(0),)
    y.float().sum().backward()
    flow.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    assert flow.nn.utils.get_total_norm([p.grad for p in model.parameters()]).item() == pytest.approx(0.5, 1e-4)


def test_mistakes_are_refused():
    for settings in {"stage": 4}, {"shard_min_size": 0}, {"shard_restore_level": 3}:
        with pytest.raises(ValueError, match=next(iter(settings))):
            flow.parallel.enable_zero(adam(network(ALL).parameters()), **settings)
    if WORLD > 1:
        with pytest.raises(RuntimeError, match="local"):
            flow.parallel.enable_zero(adam(network().parameters()))
