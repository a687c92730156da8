"""Ops on a split vocabulary or batch send only small things."""

import numpy as np
import pytest

import fluvial as flow
from tests.distributed.on_ranks.layouts import COMPILERS, WORLD, B, S, assert_close, bytes_sent, sample, spread

F = flow.nn.functional
WORDS, WIDTH = 4001, 8
TOKENS = np.array([[0, 4000, 7], [2000, 7, 1333]])


@pytest.mark.parametrize("mode", COMPILERS)
@pytest.mark.parametrize("tokens_sbp", [B, S(0)], ids=str)
def test_an_embedding_never_gathers_its_table(mode, tokens_sbp):
    def loss(tokens, table):
        return F.embedding(tokens, table, padding_idx=7).square().sum()

    local, table = flow.tensor(sample(WORDS, WIDTH), requires_grad=True), spread(sample(WORDS, WIDTH), S(0))
    loss(flow.tensor(TOKENS), local).backward()
    seen = []
    table.requires_grad_().register_hook(lambda grad: seen.append(grad.sbp))
    with bytes_sent() as sent:
        COMPILERS[mode](loss)(spread(TOKENS, tokens_sbp), table).backward()
    assert sent.total() < 2000 and seen == [(S(0),)]
    assert_close(table.grad, local.grad.numpy())


@pytest.mark.parametrize("mode", COMPILERS)
@pytest.mark.parametrize(
    "options", [{}, {"label_smoothing": 0.1}, {"ignore_index": 7, "reduction": "sum"}, {"weight": None}], ids=str
)
def test_cross_entropy_never_gathers_the_logits(mode, options):
    def outcome(logits, targets, weight):
        given = {name: weight if name == "weight" else value for name, value in options.items()}
        loss = COMPILERS[mode](F.cross_entropy)(logits.requires_grad_(), targets, **given)
        return loss, *flow.autograd.grad(loss, logits)

    arrays = sample(6, WORDS) * 30, TOKENS.ravel(), np.abs(sample(WORDS))
    with bytes_sent() as sent:
        got = outcome(*(spread(array, sbp) for array, sbp in zip(arrays, (S(1), B, S(0)))))
    assert sent.total() < 2000
    for mine, theirs in zip(got, outcome(*map(flow.tensor, arrays))):
        assert_close(mine, theirs.detach().numpy())


def test_an_index_beyond_a_split_table_is_refused_on_every_rank():
    with pytest.raises(IndexError, match=f"{WORDS} is out of bounds"):
        F.embedding(spread(np.array([WORDS]), B), spread(sample(WORDS, WIDTH), S(0)))


def test_picking_from_a_split_dimension_keeps_special_values():
    values = np.array([-0.0, np.inf, np.nan])
    picked = spread(values, S(0))[[0, 1, 2, 0]].numpy()
    np.testing.assert_array_equal(picked, values[[0, 1, 2, 0]])
    assert np.signbit(picked[0])
    assert np.isnan(spread(values, S(0)).amax().item()) and spread(np.array([-3]), S(0)).amax().item() == -3


def test_batch_norm_takes_the_statistics_of_the_whole_batch():
    array = sample(2 * WORLD + 1, 3, 16, 16) + np.arange(2 * WORLD + 1)[:, None, None, None]
    local, shared = flow.nn.BatchNorm2d(3).double(), flow.nn.BatchNorm2d(3).double()
    shared.to_global(flow.placement.all("cpu"), B)
    x, weights = spread(array, S(0)), spread(sample(*array.shape, seed=1), S(0))
    with bytes_sent() as sent:
        y = shared(x)
        y.backward(weights)
    assert sent.total() < 2000 and y.sbp == (S(0),)
    expected = local(flow.tensor(array))
    expected.backward(flow.tensor(sample(*array.shape, seed=1)))
    for mine, theirs in (y, expected), (shared.running_var, local.running_var), (shared.weight.grad, local.weight.grad):
        assert_close(mine, theirs.detach().numpy())


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_the_loss_layer_takes_classes_last_and_local_targets(reduction):
    logits, layer = sample(2, 3, WORDS), flow.parallel.VocabParallelCrossEntropyLoss(reduction=reduction)
    split = spread(logits, S(2))
    with bytes_sent() as sent:
        loss = layer(split, flow.tensor(TOKENS))
    assert sent.total() < 2000 and loss.sbp == (B,)
    assert_close(loss, F.cross_entropy(flow.tensor(logits).mT, flow.tensor(TOKENS), reduction=reduction).numpy())
