"""Arithmetic, activations and statistics."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.arguments import check_floating, check_reals, check_tensors, widened

__all__ = [
    "add_n", "count_not_finite", "l2_normalize", "moments", "multi_count_not_finite", "polyval", "quick_gelu",
    "square_relu", "square_sum", "squared_difference", "swish", "xdivy", "xlogy",
]  # fmt: skip


def add_n(inputs: Sequence[Tensor]) -> Tensor:
    """The sum of tensors of one shape.

    >>> add_n([flow.tensor([1]), flow.tensor([2]), flow.tensor([3])])
    tensor([6])
    """
    check_tensors(inputs)
    if len({x.shape for x in inputs}) > 1:
        raise error(RuntimeError, f"the shapes must be equal, but are {[list(x.shape) for x in inputs]}.")
    return functools.reduce(ops.add, inputs) if len(inputs) > 1 else inputs[0].clone()


@fused
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`. Where `x` is 0, so are the result and, unlike with `fluvial.xlogy`, both gradients.

    >>> xlogy(flow.tensor([2.0, 0.0]), flow.tensor([3.0, 0.0]))
    tensor([2.1972, 0.0000])
    """
    return x * ops.where(x == 0, 1, y).log()


@fused
def xdivy(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`. Where `x` is 0, so are the result and both gradients.

    >>> xdivy(flow.tensor([1.0, 0.0]), flow.tensor([2.0, 0.0]))
    tensor([0.5000, 0.0000])
    """
    return ops.where(x == 0, 0, x) / ops.where(x == 0, 1, y)


@fused
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    """`(x - y) ** 2`.

    >>> squared_difference(flow.tensor(1), flow.tensor(4))
    tensor(9)
    """
    return ops.sub(x, y).square()


@fused
def square_sum(x: Tensor) -> Tensor:
    """The sum of all the squares, in a vector of one element.

    >>> square_sum(flow.tensor([3, 4]))
    tensor([25])
    """
    total = widened(x).square().sum().view(1)
    return total.to(x.dtype) if x.is_floating_point() else total


def polyval(coeffs: Sequence[float], x: Tensor) -> Tensor:
    """The polynomial with `coeffs`, the highest power's first, at each element.

    >>> polyval([1, 2, 3], flow.tensor([2]))
    tensor([11])
    """
    if not isinstance(coeffs, tuple | list):
        raise error(TypeError, f"`coeffs` must be a list of numbers, but got {coeffs!r}.")
    return _horner(x, *coeffs) if coeffs else ops.zeros_like(x)


@fused
def _horner(x: Tensor, *coeffs: float) -> Tensor:
    return functools.reduce(
        lambda total, coefficient: total * x + coefficient, coeffs[1:], ops.zeros_like(x) + coeffs[0]
    )


@fused
def l2_normalize(input: Tensor, axis: int, epsilon: float = 1e-12) -> Tensor:
    """Vectors of length 1 along `axis`. Unlike the `eps` of `normalize`, `epsilon` bounds the squared length.

    >>> l2_normalize(flow.tensor([3.0, 4.0]), 0)
    tensor([0.6000, 0.8000])
    """
    check_floating(input)
    check_reals(epsilon=epsilon)
    x = widened(input)
    return (x * x.square().sum(axis, keepdim=True).clamp(min=epsilon).rsqrt()).to(input.dtype)


def moments(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance along `axes`.

    >>> moments(flow.tensor([1.0, 2.0, 3.0]), [0])
    (tensor(2.), tensor(0.6667))
    """
    variance, mean = ops.var_mean(x, axes, correction=0, keepdim=keepdims)
    return mean, variance


@fused
def count_not_finite(x: Tensor) -> Tensor:
    """How many elements are NaN or infinite, in a vector of one element.

    >>> count_not_finite(flow.tensor([1, flow.inf, flow.nan]))
    tensor([2])
    """
    return (~ops.isfinite(x)).sum().view(1)


def multi_count_not_finite(x: Sequence[Tensor]) -> Tensor:
    """`count_not_finite`, of several tensors together.

    >>> multi_count_not_finite([flow.tensor(flow.inf), flow.tensor([flow.nan, 0])])
    tensor([2])
    """
    check_tensors(x)
    return add_n(list(map(count_not_finite, x)))


@fused
def swish(x: Tensor, beta: float = 1.0) -> Tensor:
    """`x * sigmoid(beta * x)`.

    >>> swish(flow.tensor([1.0]), beta=2)
    tensor([0.8808])
    """
    check_floating(x)
    check_reals(beta=beta)
    return (widened(x) * (beta * widened(x)).sigmoid()).to(x.dtype)


def quick_gelu(x: Tensor) -> Tensor:
    """`x * sigmoid(1.702 * x)`, which is close to `gelu`.

    >>> quick_gelu(flow.tensor([1.0]))
    tensor([0.8458])
    """
    return swish(x, 1.702)


@fused
def square_relu(x: Tensor) -> Tensor:
    """`relu(x) ** 2`.

    >>> square_relu(flow.tensor([-1.0, 3.0]))
    tensor([0., 9.])
    """
    tensor_argument(x)
    return x.relu().square()
