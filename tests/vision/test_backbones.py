import pytest
import torch

import fluvial as flow
from fluvial.vision.models._utils import IntermediateLayerGetter
from fluvial.vision.ops import FrozenBatchNorm2d


def test_frozen_batch_norm_is_batch_norm_in_eval_mode():
    oracle = torch.nn.BatchNorm2d(3, eps=0.1)
    torch.nn.init.normal_(oracle.weight), torch.nn.init.normal_(oracle.bias)
    x = torch.randn(2, 3, 4, 5)
    oracle(3 * x + 1)
    state = {name: flow.tensor(value.numpy()) for name, value in oracle.state_dict().items()}
    frozen = FrozenBatchNorm2d(3, eps=0.1).train()
    frozen.load_state_dict(state)
    assert "num_batches_tracked" in state
    flow.testing.assert_close(frozen(flow.tensor(x.numpy())), flow.tensor(oracle.eval()(x).detach().numpy()))
    with pytest.raises(RuntimeError, match=r"FrozenBatchNorm2d.*\[2, 1, 4, 5\]"):
        frozen(flow.ones(2, 1, 4, 5))


def test_layer_getter_returns_named_outputs_and_drops_the_rest():
    model = flow.nn.Sequential(flow.nn.Linear(2, 3), flow.nn.Tanh(), flow.nn.Linear(3, 4))
    body, x = IntermediateLayerGetter(model, {"1": "b", "0": "a"}), flow.randn(5, 2)
    assert list(body(x)) == ["a", "b"] and body(x)["b"].equal(model[:2](x))
    assert list(body.state_dict()) == ["0.weight", "0.bias"]
    assert flow.vision.models.IntermediateLayerGetter is flow.vision.models._utils.IntermediateLayerGetter
    with pytest.raises(ValueError, match="layer4"):
        IntermediateLayerGetter(model, {"layer4": "0"})
