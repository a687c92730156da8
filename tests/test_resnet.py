"""A pretrained ResNet, against the same weights run through PyTorch's functions."""

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

import fluvial as flow
from fluvial.models import load_resnet, pretrained_file

MODEL = "timm/resnet18.a1_in1k"


def pytorch_logits(weights, images):
    def layer(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, filters, None, stride, filters.shape[-1] // 2), *statistics)

    x = F.max_pool2d(layer(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}." for stage in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}downsample.0.weight" in weights
        hidden = layer(x, f"{block}conv1", f"{block}bn1", 1 + shrinks).relu()
        shortcut = layer(x, f"{block}downsample.0", f"{block}downsample.1", 2) if shrinks else x
        x = (layer(hidden, f"{block}conv2", f"{block}bn2") + shortcut).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


@pytest.mark.parametrize("wrap", [lambda model: model, flow.compile], ids=["eager", "compiled"])
def test_resnet18_gives_pytorchs_logits(wrap):
    try:
        weights = safetensors.torch.load_file(pretrained_file(MODEL, "model.safetensors"))
    except FileNotFoundError as failure:
        pytest.skip(str(failure))
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with flow.no_grad():
        logits = wrap(load_resnet(MODEL))(flow.from_dlpack(images))
    difference = (torch.from_dlpack(logits) - pytorch_logits(weights, images)).abs().max().item()
    print(f"largest difference: {difference:.1e}")
    assert difference < 1e-4
