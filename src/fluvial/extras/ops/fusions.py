"""The chains of ops that OneFlow fused by hand. Here each is its formula, which the compiler fuses."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.generator import Generator
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.extras.ops.shapes import has_channels_last
from fluvial.ir import dtypes
from fluvial.nn import functional as F
from fluvial.ops.arguments import check_floating, check_reals, integer, real_number, widened
from fluvial.ops.creation import shaped_like
from fluvial.ops.random import draw
from fluvial.primitives.creation import indices_along

__all__ = [
    "bias_add", "fused_bias_add_dropout", "fused_bias_add_gelu", "fused_scale_tril",
    "fused_scale_tril_softmax_dropout", "fused_self_attention", "random_mask_like",
]  # fmt: skip


def _check_rate(rate: float) -> None:
    if not 0 <= real_number(rate, "rate") <= 1:
        raise error(ValueError, f"`rate` must be between 0 and 1, but got {rate}.")


def _is_kept(like: Tensor, rate: float, noise_shape: Sequence[int] | None, generator: Generator | None) -> Tensor:
    noise = like if noise_shape is None else shaped_like(like, checked_sizes([noise_shape]))
    return (draw(noise, generator) >= rate).expand(like.shape)


def _dropped(
    x: Tensor, rate: float, noise_shape: Sequence[int] | None, training: bool, generator: Generator | None
) -> Tensor:
    _check_rate(rate)
    if not training or rate == 0:
        return x
    return x * _is_kept(x, rate, noise_shape, generator) * (1 / (1 - rate) if rate < 1 else 0.0)


@fused
def random_mask_like(
    like: Tensor, rate: float, noise_shape: Sequence[int] | None = None, *, generator: Generator | None = None
) -> Tensor:
    """An int8 mask of `like`'s shape, with 0 at a share `rate` of its places. Draws of `noise_shape` are broadcast.

    >>> random_mask_like(flow.empty(2), 0.0)
    tensor([1, 1], dtype=fluvial.int8)
    """
    tensor_argument(like)
    _check_rate(rate)
    return _is_kept(like, rate, noise_shape, generator).to(dtypes.int8)


def bias_add(value: Tensor, bias: Tensor, data_format: str | None = None) -> Tensor:
    """Add a vector along dimension 1, or along the last for a `data_format` such as "NHWC".

    >>> bias_add(flow.tensor([[1, 2]]), flow.tensor([10, 20]))
    tensor([[11, 22]])
    """
    shape = tensor_argument(value).shape
    axis = len(shape) - 1 if has_channels_last(data_format) else 1
    if not 0 <= axis < len(shape) or tensor_argument(bias).shape != (shape[axis],):
        raise error(
            RuntimeError, f"the bias, {list(bias.shape)}, must be a vector for dimension {axis} of {list(shape)}."
        )
    return value + bias.view(len(bias), *[1] * (len(shape) - 1 - axis))


@fused
def fused_bias_add_gelu(value: Tensor, bias: Tensor, data_format: str | None = None) -> Tensor:
    """The `gelu` of `bias_add`.

    >>> fused_bias_add_gelu(flow.tensor([[0.5]]), flow.tensor([0.5]))
    tensor([[0.8413]])
    """
    return F.gelu(bias_add(value, bias, data_format))


@fused
def fused_bias_add_dropout(
    value: Tensor,
    bias: Tensor,
    data_format: str | None = None,
    rate: float = 0.0,
    noise_shape: Sequence[int] | None = None,
    *,
    training: bool = True,
    generator: Generator | None = None,
) -> Tensor:
    """The dropout of `bias_add`.

    >>> fused_bias_add_dropout(flow.ones(99, 1), flow.ones(1), rate=0.5).unique()
    tensor([0., 4.])
    """
    check_floating(value)
    return _dropped(bias_add(value, bias, data_format), rate, noise_shape, training, generator)


@fused
def fused_scale_tril(x: Tensor, diagonal: int = 0, fill_value: float = 0, scale: float = 1) -> Tensor:
    """`x * scale` up to `diagonal`, and `fill_value` above it.

    >>> fused_scale_tril(flow.tensor([[1, 2], [3, 4]]), scale=2).tolist()
    [[2, 0], [6, 8]]
    """
    check_reals(fill_value=fill_value, scale=scale)
    if tensor_argument(x).ndim < 2:
        raise error(RuntimeError, f"expected a matrix or a batch of them, but got {list(x.shape)}.")
    return ops.where(
        indices_along(x, -1) - indices_along(x, -2) <= integer(diagonal, "diagonal"), x * scale, fill_value
    )


@fused
def fused_scale_tril_softmax_dropout(
    x: Tensor,
    diagonal: int = 0,
    fill_value: float = 0,
    scale: float = 1,
    rate: float = 0.0,
    noise_shape: Sequence[int] | None = None,
    *,
    training: bool = True,
    generator: Generator | None = None,
) -> Tensor:
    """The dropout of the softmax of each row of `fused_scale_tril`. The default `fill_value` of 0 masks nothing.

    >>> fused_scale_tril_softmax_dropout(flow.ones(2, 2), fill_value=-flow.inf).tolist()
    [[1.0, 0.0], [0.5, 0.5]]
    """
    check_floating(x)
    weights = fused_scale_tril(widened(x), diagonal, fill_value, scale).softmax(-1)
    return _dropped(weights, rate, noise_shape, training, generator).to(x.dtype)


@fused
def fused_self_attention(x: Tensor, head_size: int, alpha: float = 1.0) -> tuple[Tensor, Tensor]:
    """`alpha * q @ k.mT` and `v`, each [batch, head, position, ...], from [position, batch, head × q/k/v × size].

    >>> [part[0, 0].tolist() for part in fused_self_attention(flow.tensor([[[1.0, 2, 3]], [[4, 5, 6]]]), 1)]
    [[[2.0, 5.0], [8.0, 20.0]], [[3.0], [6.0]]]
    """
    check_floating(x)
    check_reals(alpha=alpha)
    if x.ndim != 3 or integer(head_size, "head_size") < 1 or x.shape[2] % (3 * head_size):
        raise error(RuntimeError, f"expected [position, batch, heads * 3 * {head_size}], but got {list(x.shape)}.")
    q, k, v = x.unflatten(2, (x.shape[2] // (3 * head_size), 3, head_size)).permute(3, 1, 2, 0, 4)
    return (q * alpha) @ k.mT, v.contiguous()
