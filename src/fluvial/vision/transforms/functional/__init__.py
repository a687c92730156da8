"""Transforms as functions, which draw no random numbers."""

from fluvial.core.namespaces import publish as _publish
from fluvial.vision.transforms.functional.blurring import gaussian_blur
from fluvial.vision.transforms.functional.color import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    rgb_to_grayscale,
)
from fluvial.vision.transforms.functional.conversion import (
    convert_image_dtype,
    get_dimensions,
    get_image_num_channels,
    get_image_size,
    normalize,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)
from fluvial.vision.transforms.functional.framing import center_crop, crop, erase, hflip, pad, vflip
from fluvial.vision.transforms.functional.resizing import InterpolationMode, resize, resized_crop

_publish(globals())
