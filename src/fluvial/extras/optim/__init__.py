"""OneFlow's own optimizers and schedules."""

from fluvial.core.namespaces import publish as _publish
from fluvial.extras.optim.combined import CombinedOptimizer
from fluvial.extras.optim.gradients import clip_by_global_norm_, regularize_
from fluvial.extras.optim.rules import LAMB, LARS, SGDW, LazyAdam
from fluvial.extras.optim.schedules import *
from fluvial.extras.optim.warmup import WarmupLR

WarmUpLR = WarmupLR

_publish(globals())
