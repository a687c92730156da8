"""An error starts with the name of what the user called, and never with that of a helper."""

import pytest

import fluvial as flow
from fluvial import nn

CALLS = {
    "Embedding": lambda: nn.Embedding(2, 2, sparse=True),
    "EmbeddingBag": lambda: nn.EmbeddingBag(2, 2, padding_idx=5),
    "embedding": lambda: nn.functional.embedding(flow.tensor([0]), flow.ones(2, 2), sparse=True),
    "linear": lambda: nn.Sequential(nn.Linear(2, 2))(flow.ones(3)),
    "ConvTranspose1d": lambda: nn.ConvTranspose1d(1, 1, 1)(flow.ones(2), output_size=[2]),
    "CrossMapLRN2d": lambda: nn.Sequential(nn.CrossMapLRN2d(2))(flow.ones(2)),
    "RelaxedBernoulli": lambda: flow.distributions.RelaxedBernoulli(1.0, probs=2.0),
    "TransformerEncoderLayer": lambda: nn.TransformerEncoderLayer(2, 1, activation="swish"),
    "ReLU.to": lambda: nn.ReLU().to("tpu"),
    "Module.add_module": lambda: nn.Module().add_module("a", 1),
    "kaiming_normal_": lambda: nn.init.kaiming_normal_(flow.ones(2)),
    "device": lambda: flow.device("tpu"),
    "Generator": lambda: flow.Generator("tpu"),
    "set_default_device": lambda: flow.set_default_device("tpu"),
    "placement": lambda: flow.placement("cuda", [0]),
    "FloatTensor": lambda: flow.FloatTensor(flow.tensor([1])),
    "FloatStorage": lambda: flow.FloatStorage(2)[::2],
}


@pytest.mark.parametrize("name", CALLS)
def test_an_error_names_what_was_called(name):
    if name == "placement" and flow.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(Exception, match=f"^{name}: "):
        CALLS[name]()
