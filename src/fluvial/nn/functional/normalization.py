"""Normalization: by layer, batch, group, instance and neighbourhood."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32_on_gpu
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.primitive import Call
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.distributed import nccl
from fluvial.distributed.collectives import Collective
from fluvial.distributed.env import get_world_size
from fluvial.distributed.transport import all_reduce
from fluvial.ir import dtypes
from fluvial.ir.window import Window
from fluvial.nn.functional.windows import positive_integer
from fluvial.ops import cat, div
from fluvial.ops.arguments import check_floating, check_inexact, check_reals, widened
from fluvial.ops.limits import finfo
from fluvial.primitives.methods.conversion import formatted_like
from fluvial.primitives.pooling import window_sum

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize", "rms_norm"]


def _check_parameters(input: Tensor, shape: Sequence[int], **parameters: Tensor | None) -> None:
    check_floating(input)
    for name, parameter in parameters.items():
        if parameter is None:
            continue
        if tensor_argument(parameter).shape != tuple(shape):
            raise error(RuntimeError, f"`{name}` must have shape {list(shape)}, but has {list(parameter.shape)}.")
        if parameter.dtype not in (input.dtype, dtypes.widened(input.dtype)):
            raise error(RuntimeError, f"`input` is {input.dtype}, but `{name}` is {parameter.dtype}. Convert one.")


def _last_dims(input: Tensor, normalized_shape: Sequence[int]) -> tuple[int, ...]:
    shape = checked_sizes([normalized_shape])
    if not shape or tensor_argument(input).shape[-len(shape) :] != shape:
        own = list(tensor_argument(input).shape)
        raise error(RuntimeError, f"the shape of `input`, {own}, does not end in {list(shape)}.")
    return tuple(range(-len(shape), 0))


def _mean(x: Tensor, dims: tuple[int, ...], keepdim: bool = True) -> Tensor:
    """The mean of nothing is 0 here: a NaN would reach the weight's gradient, although no result shows it."""
    return x.mean(dims, keepdim) if x.numel() else x.sum(dims, keepdim)


def _moments(x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance."""
    mean = _mean(x, dims)
    centered = x - mean
    return mean, centered, _mean(centered.square(), dims)


@fused
@autocast_float32_on_gpu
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
    dims = _last_dims(input, normalized_shape)
    _check_parameters(input, input.shape[dims[0] :], weight=weight, bias=bias)
    check_reals(eps=eps)
    _, centered, variance = _moments(widened(input), dims)
    result = centered * (variance + eps).rsqrt()
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).to(input.dtype).contiguous()


@fused
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square of the last dimensions, which are `normalized_shape`. Then scale.

    >>> rms_norm(flow.tensor([1.0, 7.0]), (2,))
    tensor([0.2000, 1.4000])
    """
    dims = _last_dims(input, normalized_shape)
    check_inexact(input.dtype)
    if weight is not None and tensor_argument(weight).shape != (shape := input.shape[dims[0] :]):
        raise error(RuntimeError, f"`weight` must have shape {list(shape)}, but has {list(weight.shape)}.")
    x = widened(input)
    eps = finfo(x.dtype).eps if eps is None else eps
    check_reals(eps=eps)
    result = x * (x.square().mean(dims, keepdim=True) + eps).rsqrt()
    return formatted_like((result if weight is None else result * weight).to(input.dtype), input)


def _by_channel(vector: Tensor, like: Tensor) -> Tensor:
    return widened(vector).view(len(vector), *[1] * (like.ndim - 2))


def _rescaled(centered: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    scale = (variance + eps).rsqrt()
    result = centered * (scale if weight is None else scale * _by_channel(weight, centered))
    return result if bias is None else result + _by_channel(bias, centered)


def _check_channels(
    input: Tensor, mean: Tensor | None, variance: Tensor | None, weight: Tensor | None, bias: Tensor | None
) -> None:
    if tensor_argument(input).ndim < 2:
        raise error(ValueError, f"expected a batch and a channel dimension, but `input` is {list(input.shape)}.")
    _check_parameters(input, input.shape[1:2], running_mean=mean, running_var=variance, weight=weight, bias=bias)


def _by_running_statistics(x: Tensor, mean: Tensor | None, variance: Tensor | None) -> tuple[Tensor, Tensor]:
    if mean is None or variance is None:
        raise error(RuntimeError, "running_mean and running_var are needed, unless the input's own are used.")
    return x - _by_channel(mean.detach(), x), _by_channel(variance.detach(), x)


def _follow(
    running: tuple[Tensor | None, Tensor | None], mean: Tensor, variance: Tensor, momentum: float | Tensor
) -> None:
    """Move the running statistics towards a batch's."""
    if (running[0] is None) != (running[1] is None):
        raise error(ValueError, "got only one of running_mean and running_var. Pass both or neither.")
    for statistic, latest in zip(running, (mean, variance)):
        if statistic is not None:
            statistic.detach().mul_(1 - momentum).add_(momentum * latest.detach().flatten())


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
    _check_channels(input, running_mean, running_var, weight, bias)
    check_reals(momentum=momentum, eps=eps)
    if eps < 0 or (training and not eps):
        raise error(ValueError, f"eps must be positive, but got {eps}.")
    x, count = widened(input), input.shape[0] * input.shape[2:].numel()
    if not training:
        centered, variance = _by_running_statistics(x, running_mean, running_var)
    elif count == 1:
        raise error(ValueError, f"training needs more than 1 value per channel, but `input` is {list(x.shape)}.")
    else:
        mean, centered, variance = _moments(x, (0, *range(2, x.ndim)))
        if count:
            _follow((running_mean, running_var), mean, count / (count - 1) * variance.detach(), momentum)
    return formatted_like(_rescaled(centered, variance, weight, bias, eps).to(input.dtype), input)


class _SumOverRanks(Collective):
    """Each rank's loss depends on the sum, so the gradient is summed too."""

    def vjp_x(self, grad: Tensor, call: Call) -> Tensor:
        return self(grad.contiguous(), attributes=call.attributes)


_sum_over_ranks = _SumOverRanks(all_reduce, nccl.all_reduce)


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """`batch_norm` in training, on the local batches of all ranks together. They may differ in size."""
    _check_channels(input, running_mean, running_var, weight, bias)
    x, dims = widened(input), (0, *range(2, input.ndim))

    def total(vector: Tensor) -> Tensor:
        return _sum_over_ranks(vector, attributes=(tuple(range(get_world_size())), (), vector._meta.shape))

    own_count = x.new_full((1,), x.shape[0] * x.shape[2:].numel())
    sums, count = total(cat([x.sum(dims), own_count])).split([x.shape[1], 1])
    momentum, count = momentum * (count > 0).to(x.dtype), count.clamp(min=1)  # every rank's batch may be empty
    mean = sums / count
    centered = x - _by_channel(mean, x)
    squares = total(centered.square().sum(dims).contiguous())
    _follow((running_mean, running_var), mean, squares.detach() / (count - 1).clamp(min=1), momentum)
    result = _rescaled(centered, _by_channel(squares / count, x), weight, bias, eps)
    return formatted_like(result.to(input.dtype), input)


@fused
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of each example: by its own statistics, which update the running ones; else by those.

    >>> instance_norm(flow.tensor([[[1.0, 5.0]], [[10.0, 0.0]]])).flatten()
    tensor([-1.0000,  1.0000,  1.0000, -1.0000])
    """
    count = tensor_argument(input).size[2:].numel()
    if use_input_stats and count == 1:
        raise error(ValueError, f"expected more than 1 value per channel, but `input` is {list(input.shape)}.")
    _check_channels(input, running_mean, running_var, weight, bias)
    check_reals(momentum=momentum, eps=eps)
    x = widened(input)
    if use_input_stats:
        mean, centered, variance = _moments(x, tuple(range(2, x.ndim)))
        if x.numel() and (running_mean is not None or running_var is not None):
            _follow((running_mean, running_var), mean.mean(0), count / (count - 1) * variance.mean(0), momentum)
    else:
        centered, variance = _by_running_statistics(x, running_mean, running_var)
    return _rescaled(centered, variance, weight, bias, eps).to(input.dtype).contiguous()


@fused
@autocast_float32_on_gpu
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Give each of an example's groups of channels mean 0 and variance 1. Then scale and shift each channel.

    >>> group_norm(flow.tensor([[1.0, 5.0, 10.0, 0.0]] * 2), 2)[0]
    tensor([-1.0000,  1.0000,  1.0000, -1.0000])
    """
    shape, groups = tensor_argument(input).shape, positive_integer("num_groups", num_groups)
    if len(shape) < 2 or shape[1] % groups:
        raise error(
            RuntimeError, f"expected a batch whose channels divide into {groups} groups, but got {list(shape)}."
        )
    if math.prod(shape) == groups:
        raise error(ValueError, f"expected more than 1 value per group, but `input` is {list(shape)}.")
    _check_parameters(input, shape[1:2], weight=weight, bias=bias)
    check_reals(eps=eps)
    x, size = widened(input), shape[1] // groups

    def group_mean(values: Tensor) -> Tensor:
        """Taken channel by channel first, and given for each channel: such loops suit any order in memory."""
        by_channel = _mean(values, tuple(range(2, x.ndim)), keepdim=False) if x.ndim > 2 else values
        by_group = by_channel.unflatten(1, (groups, size)).mean(2, keepdim=True)
        return by_group.expand(-1, -1, size).reshape(*shape[:2], *[1] * (x.ndim - 2))

    centered = x - group_mean(x)
    return formatted_like(_rescaled(centered, group_mean(centered.square()), weight, bias, eps).to(input.dtype), input)


@fused
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """`input / (k + alpha * mean) ** beta`, where the mean is of the squares in `size` neighbouring channels.

    >>> local_response_norm(flow.ones(1, 2, 1), 2, alpha=2, beta=1, k=0).flatten()
    tensor([1.0000, 0.5000])
    """
    if tensor_argument(input).ndim < 3:
        raise error(ValueError, f"expected [batch, channels, ...], but `input` is {list(input.shape)}.")
    size = positive_integer("size", size)
    return input if not input.numel() else across_channels(input, size, size // 2, alpha, beta, k)


def across_channels(input: Tensor, size: int, before: int, alpha: float, beta: float, k: float) -> Tensor:
    """Local response normalization, by windows that start `before` their own channel."""
    is_whole = input.dtype is dtypes.int64  # the mean is then truncated, as by the average pools
    if not is_whole:
        check_floating(input)
    check_reals(alpha=alpha, beta=beta, k=k)
    x = widened(input)
    lines = x.square().flatten(2).mT  # the pool takes each pixel for a channel
    window = Window((size,), (1,), (before,), (1,))
    sums = window_sum(lines, attributes=(window, lines.shape[2:])).mT.reshape(x.shape)
    result = x / (k + alpha * (sums // size if is_whole else sums / size)) ** beta
    return result if is_whole else result.to(input.dtype)


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divide each vector along `dim` by its `p`-norm, or by `eps` if that is larger.

    >>> normalize(flow.tensor([[3.0, 4.0], [0.0, 0.0]]))
    tensor([[0.6000, 0.8000],
            [0.0000, 0.0000]])
    """
    tensor_argument(input)
    check_reals(eps=eps)
    return div(input, input.norm(p, dim, keepdim=True).clamp(min=eps), out=out)  # type: ignore[call-arg]
