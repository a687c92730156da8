"""Covariances and correlations."""

from __future__ import annotations

import warnings

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import integer
from fluvial.ops.maths import complex_numbers
from fluvial.primitives.indexing import ensured

__all__ = ["corrcoef", "cov"]


def _checked(x: Tensor, is_wrong: Tensor, message: str) -> Tensor:
    return x + ensured(x.new_zeros(x.shape, dtype=dtypes.int64), ~is_wrong, RuntimeError, message)


def _weights(weights: Tensor, name: str, count: int, are_floats: bool) -> Tensor:
    meta = tensor_argument(weights)
    is_integer = not dtypes.is_inexact(meta.dtype) and meta.dtype is not dtypes.bool
    if meta.ndim > 1 or meta.numel != count or not (meta.dtype.is_floating_point if are_floats else is_integer):
        kind = "floats" if are_floats else "integers"
        raise error(RuntimeError, f"`{name}` must be {count} {kind}, one for each observation, but got {meta}.")
    return _checked(weights, weights < 0, f"`{name}` cannot be negative.")


@method
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of variables, which are the rows of `input`, over observations, which are its columns.

    `fweights` says how often each observation was made, and `aweights` how much it counts.

    >>> cov(flow.tensor([[0.0, 1.0, 2.0], [4.0, 2.0, 0.0]]))
    tensor([[ 1., -2.],
            [-2.,  4.]])
    """
    if tensor_argument(input).ndim > 2 or input.dtype is dtypes.bool:
        raise error(RuntimeError, f"expected numbers in at most two dimensions, but got {input._meta}.")
    x = input if input.ndim == 2 else input.reshape(1, input.numel())
    count, correction = x.shape[1], integer(correction, "correction")
    weights = None if fweights is None else _weights(fweights, "fweights", count, False)
    if aweights is not None:
        aweights = _weights(aweights, "aweights", count, True)
        weights = aweights if weights is None else weights * aweights
    if weights is None:
        if count <= correction:
            warnings.warn(f"cov: {count} observations leave no degrees of freedom.", stacklevel=3)
        centered = x - x.sum(1, keepdim=True) / count
        return (centered @ centered.mH / max(count - correction, 0)).squeeze()
    total = weights.sum()
    total = _checked(total, total == 0, "the weights sum to zero.") if count else total
    centered = x - (x * weights).sum(1, keepdim=True) / total
    freedom = total - (correction if aweights is None else correction * (weights * aweights).sum() / total)
    return (centered @ (centered * weights).mH / freedom.clamp_min(0)).squeeze()


@method
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlations of the rows of `input`.

    >>> corrcoef(flow.tensor([[0.0, 1.0, 2.0], [4.0, 2.0, 0.0]]))
    tensor([[ 1., -1.],
            [-1.,  1.]])
    """
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = complex_numbers.real(covariances.diagonal()).sqrt()
    result = covariances / deviations.unsqueeze(1) / deviations
    if result.dtype.is_complex:
        return complex_numbers.view_as_complex(complex_numbers.view_as_real(result).clamp(-1, 1))
    return result.clamp(-1, 1)
