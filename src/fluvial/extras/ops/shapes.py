"""Broadcasting, padding and casting."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial import ops
from fluvial.core.errors import error
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn.functional.windows import Ints, per_dimension

__all__ = ["broadcast_like", "broadcast_to_compatible_with", "cast", "pad", "same_padding"]

_CHANNELS_FIRST, _CHANNELS_LAST = ("NC", "NCW", "NCHW", "NCDHW"), ("NWC", "NHWC", "NDHWC")


def has_channels_last(data_format: str | None) -> bool:
    if data_format is not None and data_format not in _CHANNELS_FIRST + _CHANNELS_LAST:
        raise error(
            ValueError, f"`data_format` must be one of {_CHANNELS_FIRST + _CHANNELS_LAST}, not {data_format!r}."
        )
    return data_format in _CHANNELS_LAST


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in `dtype`.

    >>> cast(flow.tensor([1.5]), flow.int64)
    tensor([1])
    """
    if not isinstance(dtype, DType):
        raise error(TypeError, f"`dtype` must be a dtype, but got {dtype!r}.")
    return x.to(dtype)


def broadcast_like(x: Tensor, like: Tensor, broadcast_axes: Sequence[int] = ()) -> Tensor:
    """`x`, repeated along `broadcast_axes` of `like` until it has that shape. Without them, it broadcasts as usual.

    >>> broadcast_like(flow.tensor([1, 2]), flow.empty(2, 3), [1]).tolist()
    [[1, 1, 1], [2, 2, 2]]
    """
    shape = tensor_argument(like).shape
    if axes := {checked_dim(axis, len(shape)) for axis in broadcast_axes}:
        padded = [1 if axis in axes else size for axis, size in enumerate(shape)]
        if [size for size in x.shape if size != 1] != [size for size in padded if size != 1]:
            raise error(RuntimeError, f"repeating {list(x.shape)} along {sorted(axes)} cannot give {list(shape)}.")
        x = x.reshape(padded)
    return x.expand(shape).contiguous()


def broadcast_to_compatible_with(x: Tensor, compatible: Sequence[Tensor]) -> Tensor:
    """`x`, repeated to the shape that it and all of `compatible` broadcast to.

    >>> broadcast_to_compatible_with(flow.ones(2, 1), [flow.ones(3)]).shape
    fluvial.Size([2, 3])
    """
    return x.expand(ops.broadcast_shapes(*(tensor_argument(t).shape for t in (x, *compatible)))).contiguous()


def pad(x: Tensor, paddings: Sequence[Sequence[int]], constant_value: float = 0) -> Tensor:
    """Pad with a `(before, after)` for each dimension, the first one first. Negative counts crop.

    >>> pad(flow.tensor([1]), [(1, 2)])
    tensor([0, 1, 0, 0])
    """
    if len(paddings) != tensor_argument(x).ndim or any(len(pair) != 2 for pair in paddings):
        raise error(ValueError, f"expected a (before, after) for each dimension of {list(x.shape)}, not {paddings}.")
    return F.pad(x, [count for pair in paddings[::-1] for count in pair], value=constant_value)


def same_borders(
    padding: str, sizes: Sequence[int], kernel_size: Ints, strides: Ints, dilation_rate: Ints
) -> list[tuple[int, int]]:
    if padding not in ("SAME_UPPER", "SAME_LOWER"):
        raise error(ValueError, f"`padding` must be 'SAME_UPPER' or 'SAME_LOWER', but got {padding!r}.")
    given = {"kernel_size": kernel_size, "strides": strides, "dilation_rate": dilation_rate}
    borders = []
    for size, taps, stride, gap in zip(sizes, *(per_dimension(*each, len(sizes), 1) for each in given.items())):
        total = max(0, (-(-size // stride) - 1) * stride + (taps - 1) * gap + 1 - size)
        before = (total + (padding == "SAME_LOWER")) // 2
        borders.append((before, total - before))
    return borders


def same_padding(
    x: Tensor, padding: str, data_format: str, kernel_size: Ints, strides: Ints, dilation_rate: Ints
) -> Tensor:
    """Add the zeros with which a convolution gives `ceil(size / stride)` outputs.

    An odd one goes last for "SAME_UPPER", and first for "SAME_LOWER".

    >>> same_padding(flow.ones(1, 1, 4), "SAME_UPPER", "NCW", 3, 2, 1)
    tensor([[[1., 1., 1., 1., 0.]]])
    """
    is_last = has_channels_last(data_format)
    if tensor_argument(x).ndim < 3 or x.ndim != len(data_format or ""):
        raise error(RuntimeError, f"expected a batch of signals or images in {data_format}, but got {list(x.shape)}.")
    borders = same_borders(padding, x.shape[1:-1] if is_last else x.shape[2:], kernel_size, strides, dilation_rate)
    return pad(x, [(0, 0), *borders, (0, 0)] if is_last else [(0, 0), (0, 0), *borders])
