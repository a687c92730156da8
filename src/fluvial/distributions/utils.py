"""Helpers for writing distributions."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

from fluvial.autograd.modes import enable_grad
from fluvial.core.namespaces import publish
from fluvial.core.promotion import get_default_dtype
from fluvial.core.tensor import Tensor
from fluvial.ops import broadcast_tensors, finfo, full_like, tensor, tril_indices

__all__ = [
    "broadcast_all",
    "clamp_probs",
    "euler_constant",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
    "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]

euler_constant = 0.5772156649015329


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors and numbers, as tensors of one shape. Numbers take the first tensor's dtype if that is floating-point.

    >>> broadcast_all(flow.tensor([1, 2]), 0.5)
    (tensor([1, 2]), tensor([0.5000, 0.5000]))
    """
    if wrong := [value for value in values if not isinstance(value, Tensor | numbers.Real)]:
        raise ValueError(f"broadcast_all: expected tensors and real numbers, but got {type(wrong[0]).__name__}.")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = like.dtype if like is not None and like.dtype.is_floating_point else get_default_dtype()

    def converted(number: float) -> Tensor:
        return tensor(number, dtype=dtype) if like is None else full_like(like, number, dtype=dtype)

    return tuple(broadcast_tensors(*(x if isinstance(x, Tensor) else converted(x) for x in values)))


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities away from 0 and 1, so that their logarithms are finite."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities from log-odds if `is_binary`, and otherwise from scores along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite log-odds if `is_binary`, and otherwise finite log-probabilities."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements on and below the diagonal `diag` of square matrices, row by row."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"tril_matrix_to_vec: matrices of size {size} have no diagonal {diag}.")
    rows, columns = tril_indices(size, size, diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros for the other elements.

    >>> vec_to_tril_matrix(flow.tensor([7]), diag=-1).tolist()
    [[0, 0], [7, 0]]
    """
    size, count = abs(diag), diag**2 if diag > 0 else 0
    while count < vec.shape[-1]:
        size += 1
        count += size + diag
    if count != vec.shape[-1]:
        raise ValueError(f"vec_to_tril_matrix: {vec.shape[-1]} elements fill no triangle up to the diagonal {diag}.")
    rows, columns = tril_indices(size, size, diag, device=vec.device)
    flat = vec.new_zeros((*vec.shape[:-1], size * size)).index_copy(-1, rows * size + columns, vec)
    return flat.unflatten(-1, (size, size))


class lazy_property:
    """An attribute that is computed on first use, and kept. It has a gradient even if that use was under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped = wrapped
        functools.update_wrapper(self, wrapped)  # type: ignore[arg-type]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        with enable_grad():
            return vars(instance).setdefault(self.wrapped.__name__, self.wrapped(instance))


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


publish(globals())
