"""Training at scale with global tensors: micro-batches, pipelines, ZeRO and sharded checkpoints."""

import typing

from fluvial.core.namespaces import publish as _publish
from fluvial.parallel.layers import (
    MLP,
    Attention,
    ColumnParallelLinear,
    RowParallelLinear,
    TransformerLayer,
    VocabParallelCrossEntropyLoss,
    VocabParallelEmbedding,
)
from fluvial.parallel.plan import ParallelPlan
from fluvial.parallel.schedules import accumulate_gradients, no_sync
from fluvial.parallel.zero import enable_zero

if typing.TYPE_CHECKING:
    from fluvial.parallel.checkpoints import load, save

_publish(globals(), load=f"{__name__}.checkpoints", save=f"{__name__}.checkpoints")
