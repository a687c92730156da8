"""Looking at images."""

from fluvial.core.namespaces import publish as _publish
from fluvial.vision.utils.drawing import draw_bounding_boxes
from fluvial.vision.utils.grids import make_grid, save_image

_publish(globals())
