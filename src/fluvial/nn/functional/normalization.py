"""Layer and batch normalization."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arrays.reductions import check_inexact, widened
from fluvial.primitives.methods.conversion import formatted_like

__all__ = ["batch_norm", "layer_norm"]


def _check_parameters(input: Tensor, shape: Sequence[int], **parameters: Tensor | None) -> None:
    check_inexact(input.dtype)
    for name, parameter in parameters.items():
        if parameter is None:
            continue
        if tensor_argument(parameter).shape != tuple(shape):
            raise error(RuntimeError, f"`{name}` must have shape {list(shape)}, but has {list(parameter.shape)}.")
        if parameter.dtype not in (input.dtype, dtypes.widened(input.dtype)):
            raise error(RuntimeError, f"`input` is {input.dtype}, but `{name}` is {parameter.dtype}. Convert one.")


@fused
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last dimensions, which are `normalized_shape`, mean 0 and variance 1. Then scale and shift.

    >>> layer_norm(flow.tensor([30000.0, 30002.0]), (2,))
    tensor([-1.0000,  1.0000])
    """
    shape = checked_sizes([normalized_shape])
    if not shape or tensor_argument(input).shape[-len(shape) :] != shape:
        raise error(RuntimeError, f"the shape of `input`, {list(input.shape)}, does not end in {list(shape)}.")
    _check_parameters(input, shape, weight=weight, bias=bias)
    x, dims = widened(input), tuple(range(-len(shape), 0))
    centered = x - x.mean(dims, keepdim=True)
    result = centered * (centered.square().mean(dims, keepdim=True) + eps).rsqrt()
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).to(input.dtype).contiguous()


@fused
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel: in training by the batch's statistics, which update the running ones; else by those.

    >>> batch_norm(flow.tensor([[1.0], [5.0]]), None, None, training=True)
    tensor([[-1.0000],
            [ 1.0000]])
    """
    if tensor_argument(input).shape == (0,):
        return input.clone()
    if input.ndim < 2:
        raise error(ValueError, f"expected a batch and a channel dimension, but `input` is {list(input.shape)}.")
    if eps < 0 or (training and not eps):
        raise error(ValueError, f"eps must be positive, but got {eps}.")
    if training and (running_mean is None) != (running_var is None):
        raise error(ValueError, "got only one of running_mean and running_var. Pass both or neither.")
    statistics = {"running_mean": running_mean, "running_var": running_var}
    _check_parameters(input, input.shape[1:2], weight=weight, bias=bias, **statistics)

    def by_channel(vector: Tensor) -> Tensor:
        return widened(vector).view(len(vector), *[1] * (input.ndim - 2))

    x, dims = widened(input), (0, *range(2, input.ndim))
    count = x.shape[0] * x.shape[2:].numel()
    if training:
        if count == 1:
            raise error(ValueError, f"training needs more than 1 value per channel, but `input` is {list(x.shape)}.")
        mean = x.mean(dims)
        centered = x - by_channel(mean)
        variance = centered.square().mean(dims)
        if running_mean is not None and running_var is not None and count:
            running_mean.detach().mul_(1 - momentum).add_(momentum * mean.detach())
            running_var.detach().mul_(1 - momentum).add_(momentum * (count / (count - 1) * variance.detach()))
    elif running_mean is None or running_var is None:
        raise error(RuntimeError, "running_mean and running_var are needed unless training=True.")
    else:
        centered, variance = x - by_channel(running_mean.detach()), widened(running_var.detach())
    scale = (variance + eps).rsqrt()
    result = centered * by_channel(scale if weight is None else scale * weight)
    return formatted_like((result if bias is None else result + by_channel(bias)).to(input.dtype), input)
