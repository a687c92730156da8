"""Convolutions, and their transposes."""

from __future__ import annotations

from collections.abc import Callable

from fluvial.core.autocasting import autocast_low, autocast_off
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir.window import Window
from fluvial.nn.functional.padding import pad
from fluvial.nn.functional.windows import (
    Ints,
    as_batch,
    covered_size,
    named,
    output_size,
    per_dimension,
    positive_integer,
    unbatched_like,
    window_of,
)
from fluvial.primitives import convolution as primitives
from fluvial.primitives.matmul import check_same_dtype

__all__ = ["conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def checked_groups(x: tuple[int, ...], weight: tuple[int, ...], groups: int, transposed: bool = False) -> int:
    """`groups`, once the shapes of a batch and a weight are seen to suit it, and each other."""
    groups = positive_integer("groups", groups)
    if len(weight) != len(x) or 0 in weight[2:] or not weight[0]:
        raise error(RuntimeError, f"`weight` must have {len(x)} dimensions that are not empty, but is {list(weight)}.")
    if weight[0] % groups:
        raise error(RuntimeError, f"the {weight[0]} filters cannot be divided into {groups} groups.")
    channels = weight[0] if transposed else weight[1] * groups
    if x[1] != channels:
        raise error(
            RuntimeError,
            f"with groups={groups} and a weight of {list(weight)}, `input` must have {channels} channels,"
            f" but it has {x[1]}.",
        )
    return groups


def _check_bias(bias: Tensor | None, channels: int) -> None:
    if bias is not None and tensor_argument(bias).shape != (channels,):
        raise error(RuntimeError, f"`bias` must have shape [{channels}], but has {list(bias.shape)}.")


def same_padding(size: tuple[int, ...], dilation: tuple[int, ...]) -> list[tuple[int, int]]:
    """What to add before and after each dimension, so that a stride of 1 keeps its size."""
    totals = [gap * (taps - 1) for taps, gap in zip(size, dilation)]
    return [(total // 2, total - total // 2) for total in totals]


def _convolution(rank: int) -> Callable[..., Tensor]:
    @autocast_low
    @named(
        f"conv{rank}d",
        f"""Correlate [batch, channels, ...] with filters of [out, channels / groups, ...], in {rank}-d.

        >>> conv{rank}d(flow.ones(1, 2, *[3] * {rank}), flow.ones(1, 2, *[3] * {rank})).item()
        {2.0 * 3**rank}
        """,
    )
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        x, filters = as_batch(input, rank), tensor_argument(weight).shape
        groups = checked_groups(x._meta.shape, filters, groups)
        _check_bias(bias, filters[0])
        stride, dilation = per_dimension("stride", stride, rank, 1), per_dimension("dilation", dilation, rank, 1)
        if isinstance(padding, str):
            if padding != "valid" and (padding != "same" or max(stride) > 1):
                raise error(
                    RuntimeError, f"padding must be numbers, 'valid', or 'same' with stride 1, but got {padding!r}."
                )
            borders = same_padding(filters[2:], dilation) if padding == "same" else [(0, 0)]
            padding = [before for before, _ in borders]
            if any(before != after for before, after in borders):
                x = pad(x, [count for before, after in borders[::-1] for count in (0, after - before)])
        window = Window(filters[2:], stride, per_dimension("padding", padding, rank, 0), dilation)
        operands = (x, weight) if bias is None else (x, weight, bias)
        result = primitives.convolution(*operands, attributes=(window, groups, output_size(x.shape[2:], window)))
        return unbatched_like(result, input)

    return convolve


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    @autocast_low
    @named(
        f"conv_transpose{rank}d",
        f"""The transpose of `conv{rank}d`: each element spreads over a window. `weight` is [in, out / groups, ...].

        Inputs of several sizes convolve to the same size. `output_padding` picks a larger one.

        >>> x, weight = flow.ones(1, 1, *[2] * {rank}), flow.ones(1, 1, *[3] * {rank})
        >>> conv_transpose{rank}d(x, weight, stride=2, output_padding=1).shape[-1]
        6
        """,
    )
    def spread(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        x, filters = as_batch(input, rank), tensor_argument(weight).shape
        groups = checked_groups(x._meta.shape, filters, groups, transposed=True)
        _check_bias(bias, filters[1] * groups)
        check_same_dtype(x._meta, weight._meta, None if bias is None else bias._meta)
        window = window_of(rank, filters[2:], stride, padding, dilation)
        extra = per_dimension("output_padding", output_padding, rank, 0)
        if any(count >= max(steps) for count, *steps in zip(extra, window.stride, window.dilation)):
            raise error(
                RuntimeError,
                f"output_padding {output_padding} must be less than the stride, {stride}, or the dilation, {dilation}.",
            )
        spatial = tuple(map(sum, zip(covered_size(x.shape[2:], window), extra)))
        if min(spatial) < 1:
            raise error(RuntimeError, f"padding {padding} crops the result to a size of {list(spatial)}. Pad it less.")
        # The kernels take `x` for a convolution of the result, and that has more windows once a whole stride is added.
        if any(missing := [count // step for count, step in zip(extra, window.stride)]):
            x = pad(x, [width for count in missing[::-1] for width in (0, count)])
        result = primitives.input_grad(x, weight, attributes=(window, groups, spatial))
        return unbatched_like(result if bias is None else result + bias.view(len(bias), *[1] * rank), input)

    return spread


conv1d, conv2d, conv3d = _CONVOLUTIONS = tuple(map(_convolution, (1, 2, 3)))
conv_transpose1d, conv_transpose2d, conv_transpose3d = _TRANSPOSES = tuple(map(_transposed_convolution, (1, 2, 3)))


@autocast_off
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    """A convolution or its transpose, in as many dimensions as `weight` has after its first two.

    >>> convolution(flow.ones(1, 1, 2), flow.ones(1, 1, 2), None, [1], [0], [1], True, [0], 1)
    tensor([[[1., 2., 1.]]])
    """
    rank = tensor_argument(weight).ndim - 2
    if not 1 <= rank <= 3 or tensor_argument(input).ndim != weight.ndim:
        raise error(
            RuntimeError,
            f"expected a batch and a weight that both have 3, 4 or 5 dimensions, but the weight is {list(weight.shape)}"
            f" and `input` is {list(tensor_argument(input).shape)}.",
        )
    if transposed:
        return _TRANSPOSES[rank - 1](input, weight, bias, stride, padding, output_padding, groups, dilation)
    per_dimension("output_padding", output_padding, rank, 0)
    return _CONVOLUTIONS[rank - 1](input, weight, bias, stride, padding, dilation, groups)


@autocast_low
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` for an `input` of [time, batch, channels], and a `weight` of [time, in, out].

    >>> conv_tbc(flow.ones(5, 2, 3), flow.ones(2, 3, 4), flow.zeros(4)).shape
    fluvial.Size([4, 2, 4])
    """
    shapes = [list(tensor_argument(tensor).shape) for tensor in (input, weight, bias)]
    if list(map(len, shapes)) != [3, 3, 1]:
        raise error(RuntimeError, f"`input`, `weight` and `bias` must have 3, 3 and 1 dimensions, but are {shapes}.")
    return conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad).permute(2, 0, 1).contiguous()
