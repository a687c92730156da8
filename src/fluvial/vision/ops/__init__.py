"""Boxes, and the layers of detectors."""

from fluvial.core.namespaces import publish as _publish
from fluvial.vision.ops.boxes import *
from fluvial.vision.ops.losses import generalized_box_iou_loss
from fluvial.vision.ops.misc import FrozenBatchNorm2d

_publish(globals(), "boxes", "misc")
