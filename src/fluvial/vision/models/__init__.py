"""Tools for using a classifier as a backbone."""

from fluvial.core.namespaces import publish as _publish
from fluvial.vision.models import _utils

_publish(globals(), "layer_getter")
