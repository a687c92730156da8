"""Reverse-mode derivatives of any order."""

from fluvial.autograd import attributes as _attributes  # binds Tensor's autograd attributes
from fluvial.autograd.gradients import backward, grad
from fluvial.autograd.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled

__all__ = ["backward", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]
