"""Gradient clipping. It is always fused, whatever `foreach` says."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Iterable

from fluvial import ops
from fluvial.autograd.modes import no_grad
from fluvial.autograd.static import fused
from fluvial.core.promotion import promote_types
from fluvial.core.tensor import Tensor
from fluvial.distributed.sbp import broadcast
from fluvial.ir import dtypes
from fluvial.ops.arguments import widened
from fluvial.ops.linalg.norms import vector_norm

Tensors = Tensor | Iterable[Tensor]


@no_grad()
def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients, all alike, so that their `get_total_norm` is at most `max_norm`. Returns what it was.

    >>> x = flow.zeros(2, requires_grad=True)
    >>> x.grad = flow.tensor([3.0, 4.0])
    >>> clip_grad_norm_(x, 1.0), x.grad
    (tensor(5.), tensor([0.6000, 0.8000]))
    """
    bound = _checked_bound("clip_grad_norm_", "max_norm", max_norm)
    grads = _gradients("clip_grad_norm_", parameters)
    total = _checked_total("clip_grad_norm_", grads, norm_type, error_if_nonfinite)
    _shrink(grads, bound, total)
    return total


@no_grad()
def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of the tensors' norms. That is the norm of all their elements, but for type 0, which counts tensors.

    >>> get_total_norm([flow.tensor([3.0]), flow.tensor(4.0)])
    tensor(5.)
    """
    return _checked_total("get_total_norm", _listed("get_total_norm", tensors), norm_type, error_if_nonfinite)


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, for gradients whose norm is known.

    >>> x = flow.zeros(1, requires_grad=True)
    >>> x.grad = flow.ones(1)
    >>> clip_grads_with_norm_(x, 1.0, flow.tensor(4.0))
    >>> x.grad
    tensor([0.2500])
    """
    bound = _checked_bound("clip_grads_with_norm_", "max_norm", max_norm)
    _shrink(_gradients("clip_grads_with_norm_", parameters), bound, total_norm)


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Limit each element of the gradients to [-clip_value, clip_value].

    >>> x = flow.zeros(2, requires_grad=True)
    >>> x.grad = flow.tensor([-3.0, 0.5])
    >>> clip_grad_value_(x, 1.0)
    >>> x.grad
    tensor([-1.0000,  0.5000])
    """
    bound = _checked_bound("clip_grad_value_", "clip_value", clip_value)
    _clamp(_gradients("clip_grad_value_", parameters), bound)


def _checked_bound(caller: str, name: str, bound: float) -> float:
    if not float(bound) >= 0:
        raise ValueError(f"{caller}: `{name}` must be 0 or more, but got {bound}.")
    return float(bound)


def _listed(caller: str, tensors: Tensors) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{caller}: expected tensors, but got {type(tensor).__name__}.")
    return listed


def _gradients(caller: str, parameters: Tensors) -> list[Tensor]:
    listed = _listed(caller, parameters)
    if not listed and isinstance(parameters, types.GeneratorType):
        warnings.warn(f"{caller}: `parameters` is an empty generator, so nothing is clipped.", stacklevel=3)
    return [grad for parameter in listed if (grad := parameter.grad) is not None]


def _checked_total(caller: str, tensors: list[Tensor], norm_type: float, must_be_finite: bool) -> Tensor:
    total = _total_norm(tensors, float(norm_type)) if tensors else ops.zeros(())
    if must_be_finite and not total.isfinite():
        raise RuntimeError(
            f"{caller}: the total norm of order {norm_type} is non-finite: {total.item()}."
            " To go on regardless, pass error_if_nonfinite=False."
        )
    return total


def _beside(scalar: Tensor, other: Tensor) -> Tensor:
    """The stages of a pipeline keep their gradients on different ranks, and an offloaded model on different devices."""
    if scalar.is_local and other.is_local:
        return scalar.to(other.device)
    if scalar.is_global and other.is_global and scalar.placement != other.placement:
        return scalar.to_global(other.placement, [broadcast] * len(other.sbp))
    return scalar


@fused
def _total_norm(tensors: list[Tensor], norm_type: float) -> Tensor:
    dtype = dtypes.real_part(functools.reduce(promote_types, [tensor.dtype for tensor in tensors]))
    norms = [_beside(vector_norm(widened(tensor), norm_type), tensors[0]) for tensor in tensors]
    return vector_norm(ops.stack(norms), norm_type).to(dtype)


@fused
def _shrink(grads: list[Tensor], bound: float, total: Tensor) -> None:
    factor = (bound / (widened(total) + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.copy_(widened(grad) * _beside(factor, grad))


@fused
def _clamp(grads: list[Tensor], bound: float) -> None:
    for grad in grads:
        grad.clamp_(-bound, bound)
