"""Linear algebra, on matrices or batches of them."""

from fluvial.core.namespaces import publish as _publish
from fluvial.ops.linalg import *  # noqa: F403

_publish(globals())
