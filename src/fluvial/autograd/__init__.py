"""Derivatives of any order."""

from fluvial.autograd import attributes as _attributes  # binds Tensor's autograd attributes
from fluvial.autograd import forward_ad, function, functional, graph
from fluvial.autograd.anomaly import detect_anomaly, set_detect_anomaly
from fluvial.autograd.checking import GradcheckError, gradcheck, gradgradcheck
from fluvial.autograd.function import Function
from fluvial.autograd.gradients import backward, grad
from fluvial.autograd.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from fluvial.autograd.static import decomposed
from fluvial.autograd.variable import Variable
from fluvial.core.namespaces import publish

__all__ = [
    "Function", "GradcheckError", "Variable", "backward", "decomposed", "detect_anomaly", "enable_grad", "forward_ad",
    "function", "functional", "grad", "gradcheck", "gradgradcheck", "graph", "inference_mode", "is_grad_enabled",
    "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip

publish(globals())
