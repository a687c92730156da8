"""Schedules for an optimizer's learning rates."""

from fluvial.core.namespaces import publish as _publish
from fluvial.optim.lr_scheduler.base import LRScheduler
from fluvial.optim.lr_scheduler.combined import ChainedScheduler, SequentialLR
from fluvial.optim.lr_scheduler.cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from fluvial.optim.lr_scheduler.decays import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from fluvial.optim.lr_scheduler.plateau import ReduceLROnPlateau

_LRScheduler = LRScheduler  # the older name, which much code still subclasses

_publish(globals())
