"""torchvision's constructors of ResNets."""

from __future__ import annotations

import functools
from typing import Any

from fluvial import nn
from fluvial.mock.registry import add
from fluvial.models import ResNet


def _resnet(
    depth: int, pretrained: bool = False, *, weights: Any = None, num_classes: int = 1000, norm_layer: Any = None
) -> ResNet:
    if pretrained or weights is not None:
        raise NotImplementedError(
            f"resnet{depth}: torchvision's weights are not downloaded. Pass their file to `load_state_dict`, or use"
            " `fluvial.models.load_resnet`."
        )
    return ResNet(depth, num_classes, norm_layer=norm_layer or nn.BatchNorm2d)


add("torchvision.models", **{f"resnet{depth}": functools.partial(_resnet, depth) for depth in (18, 34, 50, 101, 152)})
