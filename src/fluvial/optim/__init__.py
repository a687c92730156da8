"""Optimizers. Their updates are always fused and capturable, whatever `foreach`, `fused` and `capturable` say."""

from fluvial.core.errors import Unsupported as _Unsupported
from fluvial.core.namespaces import publish as _publish
from fluvial.optim import lr_scheduler
from fluvial.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from fluvial.optim.adaptive import Adadelta, Adagrad, RMSprop, Rprop
from fluvial.optim.lbfgs import LBFGS
from fluvial.optim.matrices import Adafactor, Muon
from fluvial.optim.optimizer import Optimizer
from fluvial.optim.sgd import ASGD, SGD

_publish(globals(), "lr_scheduler", "swa_utils")
SparseAdam = _Unsupported("optim.SparseAdam", "there are no sparse gradients. Use `optim.Adam`.")
