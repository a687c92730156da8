"""Where this process stands in its job. A process that no launcher started is rank 0 of 1."""

from fluvial.core.namespaces import publish as _publish
from fluvial.distributed.env import *  # noqa: F403

_publish(globals())
