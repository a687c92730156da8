"""Images: their files, transforms, datasets and boxes, laid out like torchvision."""

from fluvial.core.namespaces import publish as _publish

_publish(globals(), "datasets", "io", "models", "ops", "transforms", "utils")
