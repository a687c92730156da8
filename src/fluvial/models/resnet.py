"""Residual networks (He et al., 2015), with the parameter names of torchvision and timm."""

from __future__ import annotations

import json
import os
from collections.abc import Callable

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.models.hub import pretrained_file

Norm = Callable[[int], nn.Module]
_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def _shortcut(inputs: int, outputs: int, stride: int, norm: Norm) -> nn.Module:
    if (inputs, stride) == (outputs, 1):
        return nn.Identity()
    return nn.Sequential(_convolution(inputs, outputs, 1, stride), norm(outputs))


class _BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int, norm: Norm) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(inputs, width, 3, stride), norm(width)
        self.conv2, self.bn2 = _convolution(width, width, 3), norm(width)
        self.downsample = _shortcut(inputs, width, stride, norm)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(hidden)) + self.downsample(x)).relu()


class _Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int, norm: Norm) -> None:
        super().__init__()
        outputs = width * self.expansion
        self.conv1, self.bn1 = _convolution(inputs, width, 1), norm(width)
        self.conv2, self.bn2 = _convolution(width, width, 3, stride), norm(width)
        self.conv3, self.bn3 = _convolution(width, outputs, 1), norm(outputs)
        self.downsample = _shortcut(inputs, outputs, stride, norm)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(x)).relu()
        hidden = self.bn2(self.conv2(hidden)).relu()
        return (self.bn3(self.conv3(hidden)) + self.downsample(x)).relu()


class ResNet(nn.Module):
    """Class scores for a batch of RGB images. `depth` is 18, 34, 50, 101 or 152.

    >>> with flow.device("meta"):
    ...     ResNet(50, classes=10)(flow.ones(2, 3, 64, 64)).shape
    fluvial.Size([2, 10])
    """

    def __init__(self, depth: int = 18, classes: int = 1000, *, norm_layer: Norm = nn.BatchNorm2d) -> None:
        super().__init__()
        if depth not in _BLOCKS:
            raise ValueError(f"ResNet: depth must be one of {list(_BLOCKS)}, but got {depth!r}.")
        block, channels = _BasicBlock if depth < 50 else _Bottleneck, 64
        self.conv1, self.bn1 = _convolution(3, channels, 7, stride=2), norm_layer(channels)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)
        for stage, count in enumerate(_BLOCKS[depth]):
            blocks, width = nn.Sequential(), 64 << stage
            for number in range(count):
                blocks.append(block(channels, width, 2 if stage and not number else 1, norm_layer))
                channels = width * block.expansion
            self.add_module(f"layer{stage + 1}", blocks)
        self.fc = nn.Linear(channels, classes)

    def features(self, images: Tensor) -> Tensor:
        """The last stage's maps, at a 32nd of the images' height and width."""
        x = self.maxpool(self.relu(self.bn1(self.conv1(images))))
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.features(images).mean((2, 3)))


def load_resnet(model: str | os.PathLike[str]) -> ResNet:
    """A `ResNet` in evaluation mode, from a folder or a hub name with timm's `config.json` and `model.safetensors`.

    >>> load_resnet("timm/resnet18.a1_in1k").fc  # doctest: +SKIP
    Linear(in_features=512, out_features=1000, bias=True)
    """
    path = pretrained_file(model, "config.json")
    settings, depths = json.loads(path.read_bytes()), {f"resnet{depth}": depth for depth in _BLOCKS}
    if (name := settings.get("architecture")) not in depths:
        raise ValueError(f"load_resnet: {path} describes {name!r}, but only {list(depths)} are supported.")
    with flow.device("meta"):
        resnet = ResNet(depths[name], settings.get("num_classes", 1000))
    resnet.load_state_dict(flow.load(pretrained_file(model, "model.safetensors")), assign=True)
    return resnet.eval()
