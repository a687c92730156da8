"""`SyncBatchNorm` on each rank's local batch is batch norm on all of them together."""

import numpy as np
import pytest

import fluvial as flow
from fluvial import nn
from tests.distributed.on_ranks.layouts import COMPILERS, RANK, WORLD, assert_close, sample


@pytest.mark.parametrize("mode", COMPILERS)
def test_uneven_local_batches(mode):
    whole, direction = (sample(2 * WORLD + 1, 3, 4, seed=seed) for seed in (0, 1))
    own = np.array_split(np.arange(len(whole)), WORLD)[RANK]
    plain, synced = nn.BatchNorm1d(3).double(), nn.SyncBatchNorm(3).double()
    outcomes = []
    for layer, rows in (plain, slice(None)), (COMPILERS[mode](synced), own):
        x = flow.tensor(whole[rows], dtype=flow.float64, requires_grad=True)
        y = layer(x)
        (y * flow.tensor(direction[rows])).sum().backward()
        outcomes.append((y.detach(), x.grad))
    for expected, got in zip(*outcomes):
        assert_close(got, expected.numpy()[own])
    for expected, got in zip(plain.buffers(), synced.buffers()):
        assert_close(got, expected.numpy())


def test_empty_batches_on_every_rank():
    layer = nn.SyncBatchNorm(2)
    layer(flow.ones(0, 2)).sum().backward()
    assert layer.running_mean.tolist() == layer.weight.grad.tolist() == [0, 0]
    assert layer.running_var.tolist() == [1, 1]
