"""`enable_auto_parallel`."""

import numpy as np
import pytest

import fluvial as flow
from tests.distributed.on_ranks.layouts import ALL, GRID, RANK, WORLD, B, S, assert_close, bytes_sent, held_bytes
from tests.distributed.on_ranks.training import Step, adam, batch, local_losses, loss_of, losses, network

pytestmark = pytest.mark.skipif(WORLD == 1, reason="one rank has nothing to choose")


def automatic(model, steps=1, loss=loss_of, **settings):
    step = Step(model, adam(model.parameters()), steps, loss)
    step.config.enable_auto_parallel(**settings)
    step.config.set_auto_parallel_computation_cost_ratio(10)  # even these small products are then worth sharing
    return step


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("rows,width,is_split", [(480, 12, False), (4, 96, True)], ids=["tall", "wide"])
def test_it_splits_a_large_batch_or_else_large_weights(rows, width, is_split, steps, capsys):
    model = network(ALL, width=width)
    step = automatic(model, steps)
    got = losses(step, B, rows=rows, width=width)
    np.testing.assert_allclose(got, local_losses(adam, steps, rows=rows, width=width), rtol=1e-6)
    assert [model[n].weight.sbp != (B,) for n in (0, 2, 4)] == [is_split] * 3
    assert ("model.0.weight" in capsys.readouterr().out) == (RANK == 0)
    assert f"{1 / WORLD:.0%} of the large products" in repr(step)


@pytest.mark.parametrize("rows,width", [(480, 12), (12, 96)], ids=["tall", "wide"])
def test_the_cost_model_gives_the_bytes_that_are_sent(rows, width):
    step, x = automatic(network(ALL, width=width)), batch(0, B, rows=rows, width=width)
    step(x)
    with bytes_sent() as sent:
        step(x)
    estimate = int(repr(step).partition("the ranks send ")[2].split()[0].replace(",", ""))
    assert sent.total() * WORLD == pytest.approx(estimate, rel=0.01)


def test_a_plan_on_a_grid_serves_other_batch_sizes():
    local, model = network(width=24), network(GRID, [B, B], width=24)
    step, local_step = automatic(model), Step(local, adam(local.parameters()))
    for rows in 16, 7, 1, 16:
        expected = local_step(batch(rows, rows=rows, width=24)).item()
        assert step(batch(rows, [S(0), B], GRID, rows=rows, width=24)).item() == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("overrides", [False, True])
def test_pins_hold_unless_it_may_ignore_them(overrides):
    seen = []

    def pinned(model, x):
        hidden = model[:2](x).to_global(sbp=S(1))
        seen.append(hidden.sbp)
        return loss_of(model[2:], hidden)

    step = automatic(network(ALL), loss=pinned)
    step.config.enable_auto_parallel_ignore_user_sbp_config(overrides)
    step(batch(0, S(0), rows=480))
    assert seen[-1] == (S(0) if overrides else S(1),)


def test_a_memory_limit_splits_the_parameters():
    def held(**settings):
        model = network(ALL, width=48)
        step = automatic(model, **settings)
        step.config.set_auto_parallel_computation_cost_ratio(0)
        step(batch(0, B, rows=WORLD, width=48))
        return held_bytes(model.parameters())

    whole = held()
    assert whole == 3 * 48 * 49 * 8 and held(memory_limit=3 * whole) <= 0.75 * whole
    with pytest.raises(RuntimeError, match="memory_limit"):
        held(memory_limit=100)


def test_planning_leaves_buffers_and_random_numbers_alone():
    def trained(placement):
        model = network()
        model.extend([flow.nn.BatchNorm1d(12).double(), flow.nn.Dropout(0.5)])
        step = automatic(model.to_global(placement, B)) if placement else Step(model, adam(model.parameters()))
        flow.manual_seed(1)
        return losses(step, placement and S(0)), model[-2].running_mean

    (got, mean), (expected, expected_mean) = trained(ALL), trained(None)
    np.testing.assert_allclose(got, expected, rtol=1e-6)
    assert_close(mean.float(), expected_mean.float().numpy())


def test_state_that_the_first_forward_pass_sets_up_survives_planning():
    class Lazy(flow.nn.Module):
        def __init__(self):
            super().__init__()
            self.tables, self.is_ready = {}, False
            self.scale = flow.nn.Parameter(flow.ones(12).double())
            self.register_buffer("spread", flow.zeros(12).double())
            self.register_buffer("mean", flow.zeros(12).double())

        def forward(self, x):
            if not self.is_ready:
                self.spread.copy_(x.std(0))
                self.scale.data, self.is_ready = self.scale.data / x.abs().mean(0), True
            self.mean = (self.mean + x.mean(0)) / 2
            return x * self.scale * self.spread * self.tables.setdefault(12, x.new_ones(12).cumsum(0)) - self.mean

    local, model = Lazy(), Lazy().to_global(ALL, B)
    np.testing.assert_allclose(losses(automatic(model)), losses(Step(local, adam(local.parameters())), None), rtol=1e-6)
