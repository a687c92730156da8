"""Convolutions with TensorFlow's padding, and deformable ones."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.autograd.static import fused
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.extras.ops.shapes import has_channels_last, pad, same_borders
from fluvial.nn import functional as F
from fluvial.nn.functional.warping import interpolated
from fluvial.nn.functional.windows import Ints, output_size, window_of
from fluvial.ops.arguments import check_floating, widened
from fluvial.ops.creation import shaped_like
from fluvial.primitives.creation import positions

__all__ = ["compat_conv2d", "conv2d_transpose", "deform_conv2d"]


def _channels_first(data_format: str, *tensors: Tensor) -> list[Tensor]:
    shapes = [list(tensor_argument(x).shape) for x in tensors]
    if data_format not in ("NCHW", "NHWC") or any(len(shape) != 4 for shape in shapes):
        raise error(RuntimeError, f"expected 4-d tensors in 'NCHW' or 'NHWC', but got {shapes} in {data_format!r}.")
    return [x.permute(0, 3, 1, 2) if has_channels_last(data_format) else x for x in tensors]


def _borders(padding: str, sizes: Sequence[int], *window: Ints) -> list[tuple[int, int]]:
    if padding not in ("VALID", "SAME", "SAME_UPPER", "SAME_LOWER"):
        raise error(ValueError, f"`padding` must be 'VALID', 'SAME', 'SAME_UPPER' or 'SAME_LOWER', not {padding!r}.")
    if padding == "VALID":
        return [(0, 0), (0, 0)]
    return same_borders("SAME_UPPER" if padding == "SAME" else padding, sizes, *window)


def compat_conv2d(
    input: Tensor,
    filters: Tensor,
    strides: Ints,
    padding: str,
    data_format: str = "NCHW",
    dilations: Ints | None = None,
    groups: int = 1,
) -> Tensor:
    """`conv2d`, with "VALID" padding or any of `same_padding`'s, of which "SAME" is the upper.

    In "NHWC", the filters have their input channels last too.

    >>> compat_conv2d(flow.ones(1, 1, 5, 5), flow.ones(1, 1, 3, 3), 2, "SAME").shape
    fluvial.Size([1, 1, 3, 3])
    """
    x, filters = _channels_first(data_format, input, filters)
    gaps = 1 if dilations is None else dilations
    borders = _borders(padding, x.shape[2:], filters.shape[2:], strides, gaps)
    result = F.conv2d(pad(x, [(0, 0), (0, 0), *borders]), filters, None, strides, 0, gaps, groups)
    return result.permute(0, 2, 3, 1) if has_channels_last(data_format) else result


def conv2d_transpose(
    value: Tensor,
    filter: Tensor,
    output_shape: Sequence[int],
    strides: Ints,
    padding: str = "VALID",
    data_format: str = "NCHW",
    dilations: Ints | None = None,
) -> Tensor:
    """The transpose of the `compat_conv2d` whose input has `output_shape`.

    >>> conv2d_transpose(flow.ones(1, 1, 3, 3), flow.ones(1, 2, 3, 3), (1, 2, 6, 5), 2, "SAME").shape
    fluvial.Size([1, 2, 6, 5])
    """
    wanted = shaped_like(value, checked_sizes([output_shape]))
    x, filter, wanted = _channels_first(data_format, value, filter, wanted)
    gaps = 1 if dilations is None else dilations
    sizes, window = wanted.shape[2:], window_of(2, filter.shape[2:], strides, 0, gaps)
    borders = _borders(padding, sizes, window.size, strides, gaps)
    padded = [before + size + after for size, (before, after) in zip(sizes, borders)]
    if (len(wanted), wanted.shape[1], *output_size(padded, window)) != (len(x), filter.shape[1], *x.shape[2:]):
        raise error(RuntimeError, f"convolving {list(output_shape)} would not give `value`'s {list(value.shape)}.")
    full = F.conv_transpose2d(x, filter, None, strides, dilation=gaps)
    margins = [(-before, before + size - had) for size, had, (before, _) in zip(sizes, full.shape[2:], borders)]
    result = pad(full, [(0, 0), (0, 0), *margins])
    return result.permute(0, 2, 3, 1) if has_channels_last(data_format) else result


@fused
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps move by `offset` and are scaled by `mask`, as in torchvision.

    `offset` is [batch, groups × taps × (y, x), height, width] for each output, and `mask` has a half of its channels.

    >>> deform_conv2d(flow.tensor([[[[2.0, 4.0]]]]), flow.tensor([[[[0.0, 0]], [[0.5, 0]]]]), flow.ones(1, 1, 1, 1))
    tensor([[[[3., 4.]]]])
    """
    check_floating(*_channels_first("NCHW", input, offset, weight))
    (batch, channels, *image), (outputs, grouped, *size) = input.shape, weight.shape
    window, taps = window_of(2, size, stride, padding, dilation), size[0] * size[1]
    places, sets = output_size(image, window), offset.shape[1] // (2 * taps)
    if not sets or offset.shape != (batch, sets * 2 * taps, *places) or channels % sets or 0 in image:
        expected = f"[{batch}, groups * {2 * taps}, {places[0]}, {places[1]}], whose groups divide {channels} channels"
        raise error(
            RuntimeError, f"for an input of {list(input.shape)}, `offset` must be {expected}: {list(offset.shape)}."
        )
    if not grouped or not channels or channels % grouped or outputs % (channels // grouped):
        raise error(RuntimeError, f"a weight of {list(weight.shape)} does not fit {channels} channels in any groups.")
    if mask is not None and tensor_argument(mask).shape != (batch, sets * taps, *places):
        raise error(RuntimeError, f"`mask` must be {[batch, sets * taps, *places]}, but is {list(mask.shape)}.")

    points, grid = taps * places[0] * places[1], shaped_like(offset, (*size, *places))
    moves = widened(offset).reshape(batch * sets, taps, 2, *places).unbind(2)
    steps = (window.dilation[0], 0, window.stride[0], 0), (0, window.dilation[1], 0, window.stride[1])
    coordinates = [
        (positions(grid, attributes=(step,)).flatten(0, 1) - border + move).reshape(batch * sets, 1, points)
        for step, border, move in zip(steps, window.padding, moves)
    ]
    read = interpolated(input.reshape(batch * sets, channels // sets, *image), coordinates)
    read = read if mask is None else read * mask.reshape(batch * sets, 1, points)
    columns = read.to(input.dtype).reshape(batch, channels * taps, *places)
    return F.conv2d(columns, weight.reshape(outputs, grouped * taps, 1, 1), bias, groups=channels // grouped)
