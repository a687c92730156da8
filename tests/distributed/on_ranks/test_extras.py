"""OneFlow's own optimizers and losses on several ranks."""

import numpy as np
import pytest

import fluvial as flow
from fluvial import extras
from tests.distributed.on_ranks.layouts import ALL, B, S, assert_close, bytes_sent, sample, spread
from tests.distributed.on_ranks.training import eager_step, local_losses, losses, network


def combined(parameters):
    first, *others = parameters
    return extras.optim.CombinedOptimizer([flow.optim.LAMB([first]), flow.optim.Adam(others)], clip_norm=0.1, l1=0.01)


@pytest.mark.parametrize("make", [extras.optim.LARS, extras.optim.LAMB, extras.optim.LazyAdam, combined])
def test_an_optimizer_follows_one_process_under_zero_and_resumes(make, tmp_path):
    model = network(ALL)
    optimizer, resumed = make(model.parameters()), make(model.parameters())
    flow.parallel.enable_zero(optimizer, shard_min_size=1)
    np.testing.assert_allclose(losses(eager_step(model, optimizer)), local_losses(make), rtol=1e-7)

    flow.distributed.broadcast_object_list(folder := [tmp_path / "checkpoint"])
    flow.parallel.save(optimizer.state_dict(), *folder)
    resumed.load_state_dict(flow.parallel.load(*folder, like=resumed))
    for parameter in model.parameters():
        for name, saved in optimizer.state[parameter].items():
            assert_close(loaded := resumed.state[parameter][name], saved.numpy())
            assert not saved.is_global or loaded.sbp == saved.sbp


@pytest.mark.parametrize("label_sbp", [B, S(0)])
def test_split_classes_are_not_gathered(label_sbp):
    def gradient(x, labels):
        logits = 8 * extras.combined_margin_loss(x.requires_grad_(), labels, m2=0.5)
        return flow.autograd.grad(extras.sparse_softmax_cross_entropy(labels, logits).sum(), x)[0]

    cosines, labels = np.tanh(sample(4, 3000)), [1, 2999, 1500, 1]
    arguments = spread(cosines, S(1)), spread(labels, label_sbp)
    with bytes_sent() as sent:
        got = gradient(*arguments)
    assert sent.total() < cosines.nbytes / 50
    assert_close(got, gradient(flow.tensor(cosines), flow.tensor(labels)).numpy())
