"""OneFlow's image ops. They work on tensor buffers of `[H, W, C]` images, on the CPU, and have no gradients."""

from fluvial.core.namespaces import publish as _publish
from fluvial.extras.image.cropping import CropMirrorNormalize, ImageDecoderRandomCropResize, random_crop
from fluvial.extras.image.objects import (
    object_bbox_flip,
    object_bbox_scale,
    object_segmentation_polygon_flip,
    object_segmentation_polygon_scale,
    object_segmentation_polygon_to_mask,
)
from fluvial.extras.image.pixels import batch_align, decode, flip, normalize
from fluvial.extras.image.resizing import Resize, target_resize

_publish(globals())
