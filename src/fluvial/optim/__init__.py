"""Optimizers."""

from fluvial.optim.adam import Adam, AdamW
from fluvial.optim.optimizer import Optimizer
from fluvial.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
