"""Convolution with one filter for each channel, and its two gradients.

There are too few products for each pixel to pay for a padded copy of the batch. So a task copies one band of a few
channels into scratch, from any layout, and works on it there with vectors along the channels.
"""

from fluvial.kernels.convolution.depthwise.filtering import plan_filter
from fluvial.kernels.convolution.depthwise.units import applies, fitted
from fluvial.kernels.convolution.depthwise.weight_grad import plan_weight_grad

__all__ = ["applies", "fitted", "plan_filter", "plan_weight_grad"]
