"""Residual networks (He et al., 2015), with the parameter names of torchvision and timm."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.models.hub import pretrained_settings, pretrained_weights

Norm = Callable[[int], nn.Module]
_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("relu",),
    "downsample_in_first_stage": (False,),
    "downsample_in_bottleneck": (False,),
}
_NAMES = {
    r"^resnet\.embedder\.embedder": "layer.0",
    **{rf"^resnet\.encoder\.stages\.{n}\.layers": f"layer{n + 1}" for n in range(4)},
    **{rf"layer\.{n}\.convolution": f"conv{n + 1}" for n in range(3)},
    **{rf"layer\.{n}\.normalization": f"bn{n + 1}" for n in range(3)},
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
    r"^classifier\.1": "fc",
}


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


def _depth(settings: Mapping[str, Any]) -> int | None:
    for depth, blocks in _BLOCKS.items():
        kind, expansion = ("basic", 1) if depth < 50 else ("bottleneck", 4)
        sizes = {"layer_type": kind, "depths": list(blocks), "hidden_sizes": [expansion * 64 << n for n in range(4)]}
        if settings.get("architecture") == f"resnet{depth}" or all(settings.get(key) == sizes[key] for key in sizes):
            return depth
    return None


def load_resnet(model: str | os.PathLike[str]) -> ResNet:
    """A `ResNet` in evaluation mode, from the folder or hub name of a classifier, in timm's layout or `transformers`'.

    >>> load_resnet("timm/resnet18.a1_in1k").fc  # doctest: +SKIP
    Linear(in_features=512, out_features=1000, bias=True)
    """
    depth = _depth(pretrained_settings("load_resnet", model, _SUPPORTED))
    if depth is None or "fc.bias" not in (weights := pretrained_weights(model, _NAMES)):
        raise ValueError(f"load_resnet: {model} is not a plain ResNet classifier with a depth out of {list(_BLOCKS)}.")
    with flow.device("meta"):
        resnet = ResNet(depth, len(weights["fc.bias"]))
    resnet.load_state_dict(weights, assign=True)
    return resnet.eval()
