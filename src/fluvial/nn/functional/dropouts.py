"""Dropout of elements and of channels."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.nn.functional.activations import SELU_ALPHA, SELU_SCALE
from fluvial.ops.arguments import check_inexact, real_number, widened
from fluvial.ops.random import draw
from fluvial.primitives.logic import choose
from fluvial.primitives.mutation import update

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]


def _dropped(
    formula: Callable[..., Tensor], input: Tensor, p: float, training: bool, inplace: bool, channel_dim: int | None
) -> Tensor:
    """The elements along the dimensions after `channel_dim` share one draw."""
    meta, p = tensor_argument(input), real_number(p, "p")
    if not 0 <= p <= 1:
        raise error(ValueError, f"the probability has to be between 0 and 1, but got {p}.")
    if not training or p == 0 or not meta.numel:
        return input
    check_inexact(meta.dtype)
    if channel_dim is not None and channel_dim >= meta.ndim:
        raise error(RuntimeError, f"expected an input with a dimension of channels, but got {list(meta.shape)}.")
    return update(formula, input, p, channel_dim) if inplace else formula(input, p, channel_dim)


def _is_kept(x: Tensor, p: float, channel_dim: int | None) -> Tensor:
    for dim in () if channel_dim is None else range(channel_dim + 1, x.ndim):
        x = x.narrow(dim, 0, 1)
    return draw(x) >= p


@fused
def _dropout(x: Tensor, p: float, channel_dim: int | None) -> Tensor:
    return x * _is_kept(x, p, channel_dim) * (1 / (1 - p) if p < 1 else 0.0)


@fused
def _alpha_dropout(x: Tensor, p: float, channel_dim: int | None) -> Tensor:
    if p == 1:
        return x * 0
    floor = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * floor**2)) ** -0.5
    return ((choose(_is_kept(x, p, channel_dim), widened(x), floor) - p * floor) * scale).to(x.dtype)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others so that the mean stays.

    >>> sorted(set(dropout(flow.ones(99), 0.5).tolist()))
    [0.0, 2.0]
    """
    return _dropped(_dropout, input, p, training, inplace, None)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of [batch, channels, length] or [channels, length].

    >>> dropout1d(flow.ones(1, 99)).unique().numel()
    1
    """
    if tensor_argument(input).ndim not in (2, 3) and 0 <= p <= 1:
        raise error(RuntimeError, f"expected 2 or 3 dimensions, but got {list(input.shape)}.")
    return _dropped(_dropout, input, p, training, inplace, input.ndim - 2)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of [batch, channels, height, width].

    >>> dropout2d(flow.ones(1, 1, 9, 9)).unique().numel()
    1
    """
    if tensor_argument(input).ndim != 4:
        warnings.warn(f"dropout2d: {list(input.shape)} is not 4-d. Its channels are dimension 1.", stacklevel=3)
    return _dropped(_dropout, input, p, training, inplace, 1)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of [batch, channels, depth, height, width], in which the batch is optional.

    >>> dropout3d(flow.ones(1, 4, 4, 4)).unique().numel()
    1
    """
    if tensor_argument(input).ndim not in (4, 5):
        warnings.warn(f"dropout3d: {list(input.shape)} is not 4-d or 5-d. Its channels are dimension 0.", stacklevel=3)
    return _dropped(_dropout, input, p, training, inplace, int(input.ndim == 5))


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for `selu`. It drops to that function's lowest value, and keeps a mean of 0 and a variance of 1.

    >>> alpha_dropout(flow.zeros(99), training=True).unique()
    tensor([-0.7792,  0.7792])
    """
    return _dropped(_alpha_dropout, input, p, training, inplace, None)


def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels, which are dimension 1.

    >>> feature_alpha_dropout(flow.zeros(1, 1, 99), training=True).unique().numel()
    1
    """
    return _dropped(_alpha_dropout, input, p, training, inplace, 1)
