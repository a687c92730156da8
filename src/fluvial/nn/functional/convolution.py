"""Convolutions."""

from __future__ import annotations

from collections.abc import Callable

from fluvial.core.errors import error, published
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir.window import Window
from fluvial.nn.functional.padding import pad
from fluvial.nn.functional.windows import Ints, as_batch, output_size, per_dimension, unbatched_like
from fluvial.primitives.convolution import convolution

__all__ = ["conv1d", "conv2d", "conv3d"]


def _check_channels(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> None:
    shape = tensor_argument(weight).shape
    if len(shape) != x.ndim or 0 in shape[2:] or not shape[0]:
        raise error(RuntimeError, f"`weight` must have {x.ndim} dimensions that are not empty, but is {list(shape)}.")
    if checked_sizes([groups])[0] < 1 or shape[0] % groups:
        raise error(RuntimeError, f"the {shape[0]} filters cannot be divided into {groups} groups.")
    if x.shape[1] != shape[1] * groups:
        raise error(
            RuntimeError,
            f"with groups={groups} and a weight of {list(shape)}, `input` must have {shape[1] * groups} channels,"
            f" but it has {x.shape[1]}.",
        )
    if bias is not None and tensor_argument(bias).shape != shape[:1]:
        raise error(RuntimeError, f"`bias` must have shape [{shape[0]}], but has {list(bias.shape)}.")


def _convolution(rank: int) -> Callable[..., Tensor]:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        x = as_batch(input, rank)
        _check_channels(x, weight, bias, groups)
        size = weight._meta.shape[2:]
        stride, dilation = per_dimension("stride", stride, rank, 1), per_dimension("dilation", dilation, rank, 1)
        if padding == "same" and max(stride) == 1:
            totals = [gap * (taps - 1) for taps, gap in zip(size, dilation)]
            padding = [total // 2 for total in totals]
            if any(total % 2 for total in totals):
                x = pad(x, [count for total in totals[::-1] for count in (0, total % 2)])
        elif padding == "valid":
            padding = 0
        elif isinstance(padding, str):
            raise error(
                RuntimeError, f"padding must be numbers, 'valid', or 'same' with stride 1, but got {padding!r}."
            )
        window = Window(size, stride, per_dimension("padding", padding, rank, 0), dilation)
        operands = (x, weight) if bias is None else (x, weight, bias)
        result = convolution(*operands, attributes=(window, groups, output_size(x.shape[2:], window)))
        return unbatched_like(result, input)

    published(convolve, f"conv{rank}d")
    convolve.__doc__ = f"""Correlate [batch, channels, ...] with filters of [out, channels / groups, ...], in {rank}-d.

    >>> conv{rank}d(flow.ones(1, 2, *[3] * {rank}), flow.ones(1, 2, *[3] * {rank})).item()
    {2.0 * 3**rank}
    """
    return convolve


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
