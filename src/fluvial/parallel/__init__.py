"""Training at scale with global tensors: micro-batches, pipelines, ZeRO and sharded checkpoints."""

from fluvial.core.namespaces import publish as _publish
from fluvial.parallel.checkpoints import load, save
from fluvial.parallel.schedules import accumulate_gradients, no_sync
from fluvial.parallel.zero import enable_zero

_publish(globals())
