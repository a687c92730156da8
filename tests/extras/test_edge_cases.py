"""OneFlow's ops and layers at the edges of their arguments, and among the tools for PyTorch's."""

import itertools

import numpy as np
import pytest

import fluvial as flow
from fluvial import extras, nn


@pytest.mark.parametrize("step", [-1, -2, -9])
def test_a_slice_may_step_backward(step):
    for start, stop in itertools.product([None, -9, -2, 0, 3, 9], repeat=2):
        array, bounds = np.arange(10).reshape(2, 5), [(None, None, None), (start, stop, step)]
        x = flow.tensor(array)
        assert (part := flow.slice(x, bounds)).tolist() == array[:, start:stop:step].tolist()
        array[:, start:stop:step] *= -1
        assert flow.slice_update(x, -part, bounds).tolist() == array.tolist()


def test_small_halves_are_squared_in_float32():
    total = extras.square_sum(flow.full((2**14,), 2.0**-13, dtype=flow.float16))
    assert total.dtype is flow.float16 and total.item() == 2**-12


def test_a_fused_batch_norms_statistics_can_be_measured_anew():
    fused, plain, batches = nn.FusedBatchNorm1d(2), nn.BatchNorm1d(2), list(flow.randn(3, 4, 2))
    for norm in fused, plain:
        flow.optim.swa_utils.update_bn(batches, norm)
    assert flow.allclose(fused.running_mean, plain.running_mean, atol=1e-6)
    assert flow.allclose(fused.running_var, plain.running_var) and fused.momentum == 0.1


@pytest.mark.parametrize(
    "call,kind,words",
    [
        (lambda: nn.SyncBatchNorm.convert_sync_batchnorm(nn.FusedBatchNorm2d(1)), NotImplementedError, "more than"),
        (lambda: nn.FusedBatchNorm1d(1)(flow.ones(2, 1), 3), TypeError, "`addend`"),
        (lambda: extras.CategoricalOrdinalEncoder(2, flow.float32), TypeError, "int32 or int64"),
        (lambda: extras.fused_scale_tril_softmax_dropout(flow.eye(2), rate=7, training=False), ValueError, "`rate`"),
        (lambda: extras.distributed_partial_fc_sample(flow.ones(300), flow.ones(1).byte(), 2), RuntimeError, "300"),
    ],
)
def test_what_cannot_be_honoured_is_refused(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
