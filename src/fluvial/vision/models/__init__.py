"""Tools for using a classifier as a backbone."""

from fluvial.core.namespaces import publish as _publish
from fluvial.vision.models import _utils
from fluvial.vision.models.layer_getter import IntermediateLayerGetter

_publish(globals())
