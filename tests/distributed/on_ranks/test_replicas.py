"""`DistributedDataParallel`, against one process on the whole batch."""

import copy

import numpy as np
import pytest

import fluvial as flow
from tests.distributed.on_ranks.layouts import ALL, COMPILERS, RANK, WORLD, assert_close, counting
from tests.distributed.on_ranks.training import STEPS, adam, batch, eager_step, loss_of, network

Replicated = flow.nn.parallel.DistributedDataParallel


def own_rows(seed):
    return batch(seed).chunk(WORLD)[RANK]


def assert_same_parameters(model, expected):
    for mine, theirs in zip(model.parameters(), expected.parameters(), strict=True):
        np.testing.assert_allclose(mine.detach().numpy(), theirs.detach().numpy(), rtol=1e-6)


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("mode", STEPS)
def test_training_follows_one_process(mode, steps):
    local, own = network(), network()
    own[0].weight.data += RANK  # the first rank's wins
    model = Replicated(own, bucket_cap_mb=1e-3)
    step, whole_step = STEPS[mode](model, adam(model.parameters()), steps), eager_step(local, adam(local.parameters()))
    for seed in range(3):
        step(own_rows(seed))
        whole_step(batch(seed))
    assert_same_parameters(model, local)


@pytest.mark.parametrize("mode", COMPILERS)
def test_no_sync_accumulates(mode):
    local, model = network(), Replicated(network())
    run = COMPILERS[mode](model)
    with counting() as made, model.no_sync():
        loss_of(run, own_rows(0)).backward()
    assert not made
    kept = model.module[0].weight.grad
    loss_of(run, own_rows(1)).backward()
    (loss_of(local, batch(0)) + loss_of(local, batch(1))).backward()
    assert_close(kept, local[0].weight.grad.numpy())


def test_ranks_may_leave_different_parameters_unused():
    class Branches(flow.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = flow.nn.ParameterList(flow.ones(()) for _ in range(WORLD + 1))

        def forward(self):
            return self.weights[RANK] * (RANK + 1)

    model = Replicated(Branches(), bucket_cap_mb=0)
    model().backward()
    *used, unused = (weight.grad for weight in model.parameters())
    assert unused is None
    np.testing.assert_allclose([grad.item() for grad in used], np.arange(1, WORLD + 1) / WORLD)


@pytest.mark.parametrize("broadcasts", [True, False])
def test_buffers_come_from_the_first_rank(broadcasts):
    model = Replicated(flow.nn.BatchNorm1d(1, momentum=1), broadcast_buffers=broadcasts)
    model(flow.full((2, 1), RANK + 1.0))
    with flow.no_grad():
        model.eval()(flow.ones(2, 1))
        with counting() as made:
            model(flow.ones(2, 1))
    assert not made and model.module.running_mean.item() == (1 if broadcasts else RANK + 1)


def test_a_copy_averages_too_and_a_dropped_wrapper_does_not():
    model = copy.deepcopy(Replicated(flow.nn.Linear(1, 1)))
    model(flow.full((1,), float(RANK))).backward()
    assert model.module.weight.grad.item() == pytest.approx((WORLD - 1) / 2)
    assert list(model.state_dict()) == ["module.weight", "module.bias"]
    inner = Replicated(flow.nn.Linear(1, 1)).module
    inner(flow.full((1,), float(RANK))).backward()
    assert inner.weight.grad.item() == RANK


def test_mistakes_are_refused():
    with pytest.raises(RuntimeError, match="global"):
        Replicated(network(ALL))
    with pytest.raises(RuntimeError, match="requires grad"):
        Replicated(flow.nn.Tanh())
    with pytest.raises(ValueError, match="device_ids"):
        Replicated(network(), device_ids=[0])
    if WORLD > 1:
        with pytest.raises(RuntimeError, match="different parameters"):
            Replicated(flow.nn.Linear(1, 1 + RANK))


class Weights(flow.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = flow.nn.ParameterList(flow.ones(()) for _ in range(2))
        self.register_buffer("scale", flow.tensor(2.0))

    def forward(self, x, count=2):
        return sum(weight * self.scale * x for weight in list(self.weights)[:count])


def test_two_wrappers_of_one_shape_keep_their_gradients_apart():
    first, second = Replicated(Weights()), Replicated(Weights())
    (first(1) + second(100, count=1 if RANK else 2)).backward()
    assert [weight.grad.item() for weight in first.parameters()] == [2, 2]
    assert [weight.grad.item() for weight in second.parameters()] == pytest.approx([200, 200 / WORLD])
    if WORLD > 1:
        with pytest.raises(RuntimeError, match="same calls"):
            (first if RANK else second)(1).backward()


def test_two_forward_passes_may_share_a_buffer_and_syncing_has_a_switch():
    model = Replicated(Weights())
    model.require_backward_grad_sync = False
    (model(RANK) + model(1)).backward()
    assert model.module.weights[0].grad.item() == 2 * (RANK + 1)
    model.require_backward_grad_sync = True
    model(0).backward()
    assert model.module.weights[0].grad.item() == pytest.approx(WORLD + 1)
