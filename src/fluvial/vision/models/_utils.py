"""Where code written for torchvision looks for `IntermediateLayerGetter`."""

from fluvial.vision.models.layer_getter import IntermediateLayerGetter

__all__ = ["IntermediateLayerGetter"]
