"""All the source that two new ops need. docs/adding-an-op.md quotes it, and test_new_ops.py runs it."""

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.ir.values import Value
from fluvial.kernels import derived_maths
from fluvial.ops.forms import pointwise, unary_op
from fluvial.primitives.transcendental import FloatFunction

_function = unary_op(__name__)


class Gudermannian(FloatFunction):
    def native(self, x: Value) -> Value:
        return derived_maths.atan(derived_maths.sinh(x))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.arctan(np.sinh(x))

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * out.cos()


gudermannian = _function("gudermannian", Gudermannian(), "The Gudermannian", "1", "0.8658")


@pointwise()
def haversine(input: Tensor) -> Tensor:
    """Half of one minus the cosine, with its digits kept near 0.

    >>> haversine(flow.tensor([1e-4]))
    tensor([2.5000e-09])
    """
    return (input / 2).sin().square()
