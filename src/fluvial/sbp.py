"""How a global tensor lies along one axis of its ranks: split, broadcast or as a partial sum."""

from fluvial.core.namespaces import publish as _publish
from fluvial.distributed.sbp import *  # noqa: F403

_publish(globals())
