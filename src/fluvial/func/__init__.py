"""Transforms of functions."""

from fluvial.core.namespaces import publish
from fluvial.func.batching import vmap
from fluvial.func.modules import functional_call, stack_module_state
from fluvial.func.transforms import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]

publish(globals())
