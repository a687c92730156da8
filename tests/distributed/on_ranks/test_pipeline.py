"""Stages on different ranks, and the order in which they take micro-batches."""

import numpy as np
import pytest

import fluvial as flow
from fluvial.parallel import schedules
from tests.distributed.on_ranks.layouts import ALL, FIRST, RANK, WORLD, B
from tests.distributed.on_ranks.training import STEPS, Step, adam, batch, eager_step, local_losses, losses, network

ROUTES = {
    "straight": [[rank] for rank in range(WORLD)],
    "backwards": [[rank] for rank in range(WORLD)][::-1],
    "there_and_back": [[0], [WORLD - 1], [0]],
    "overlapping": [[0], list(range(WORLD)), [WORLD - 1]],
}


def staged(route):
    model = network(layers=len(route))
    for number, ranks in enumerate(route):
        stage = flow.placement("cpu", ranks)
        model[2 * number].to_global(stage, B).to(flow.nn.graph.GraphModule).set_stage(number, stage)
    return model


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("mode", STEPS)
def test_training_follows_one_process(mode, route):
    model = staged(ROUTES[route])
    got = losses(STEPS[mode](model, adam(model.parameters()), steps=6), B, FIRST if route == "overlapping" else ALL)
    np.testing.assert_allclose(got, local_losses(adam, 6, layers=len(ROUTES[route])), rtol=1e-7)


@pytest.mark.skipif(WORLD == 1, reason="needs two stages")
@pytest.mark.parametrize("mode", STEPS)
def test_each_stage_leads_by_one_pass_for_each_stage_after_it(mode, monkeypatch):
    order, interleave = [], schedules.interleave

    def watched(parts, forward, backward):
        return interleave(parts, lambda x: order.append("F") or forward(x), lambda x: order.append("B") or backward(x))

    monkeypatch.setattr(schedules, "interleave", watched)
    monkeypatch.setattr("fluvial.graph.graph.interleave", watched)
    model, lead = staged(ROUTES["straight"]), min(WORLD - 1 - RANK, 6)
    step = STEPS[mode](model, adam(model.parameters()), steps=6)
    for seed in range(2):  # the second call of a graph runs none of the model's Python
        order.clear()
        step(batch(seed, B))
        assert "".join(order) == "F" * lead + "FB" * (6 - lead) + "B" * lead


def test_loss_scaling_clipping_and_checkpointing_in_a_pipeline():
    def clipped(parameters):
        return flow.optim.SGD([{"params": list(parameters), "clip_grad_max_norm": 0.1}], lr=0.5)

    local, model = network(layers=WORLD), staged(ROUTES["straight"])
    for layer in model:
        layer.to(flow.nn.graph.GraphModule).activation_checkpointing = True
    step = Step(model, clipped(model.parameters()), steps=3)
    step.set_grad_scaler(flow.amp.GradScaler(init_scale=8.0))
    np.testing.assert_allclose(losses(step, B), losses(Step(local, clipped(local.parameters()), 3), None), rtol=1e-7)


def test_mistakes_are_refused():
    model = network()
    with pytest.raises(RuntimeError, match="5 micro-batches"):
        eager_step(model, adam(model.parameters()), steps=5)(batch(0))
    with pytest.raises(ValueError, match="`steps`"):
        flow.parallel.accumulate_gradients(model, batch(0), steps=0)
    with pytest.raises(TypeError, match="`placement`"):
        model.to(flow.nn.graph.GraphModule).set_stage(0, [0])


@pytest.mark.parametrize("surprise", ["checkpoint", "read"])
def test_messages_that_the_first_forward_pass_did_not_send(surprise):
    def outcome(model, x):
        seen = []

        def loss_of(x):
            for layer in model:
                x = flow.utils.checkpoint.checkpoint(layer, x) if surprise == "checkpoint" else layer(x)
            loss = x.square().mean()
            seen.append(loss.item() if len(seen) == 2 and surprise == "read" else 0)
            return loss

        totals = flow.parallel.accumulate_gradients(loss_of, x, steps=4)
        return np.concatenate([seen, totals.numpy(), model[0].weight.grad.numpy().ravel()])

    expected = outcome(network(layers=WORLD), batch(0))
    np.testing.assert_allclose(outcome(staged(ROUTES["straight"]), batch(0, B)), expected, rtol=1e-7)


@pytest.mark.skipif(WORLD == 1, reason="needs two stages")
def test_build_cannot_read_gradients_that_have_yet_to_come():
    class Clipping(Step):
        def build(self, x):
            super().build(x)
            flow.nn.utils.clip_grad_value_(self.model.parameters(), 0.01)

    model = staged(ROUTES["straight"])
    with pytest.raises(RuntimeError, match="clip_grad_max_norm"):
        Clipping(model, adam(model.parameters()), steps=2)(batch(0, B))
