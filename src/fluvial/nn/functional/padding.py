"""Padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops import cat
from fluvial.ops.creation import shaped_like
from fluvial.primitives.creation import indices_along
from fluvial.primitives.methods.conversion import formatted_like

__all__ = ["pad"]

# For each mode: the element that a position copies, and the widest border, given the size of the dimension.
_COPYING_MODES: dict[str, tuple[Callable[[Tensor, int], Tensor], Callable[[int], float]]] = {
    "reflect": (lambda position, size: size - 1 - abs(size - 1 - abs(position)), lambda size: size - 1),
    "replicate": (lambda position, size: position.clamp(0, size - 1), lambda size: float("inf")),
    "circular": (lambda position, size: position % size, lambda size: size),
}


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add `pad[0]` and `pad[1]` elements around the last dimension, and so on backwards. A negative count crops.

    They are `value`, or with a `mode` of "reflect", "replicate" or "circular", copies of the tensor's own.

    >>> pad(flow.ones(2), (1, -1))
    tensor([0., 1.])
    >>> pad(flow.tensor([[1, 2, 3]]), (2, 0), "reflect")
    tensor([[3, 2, 1, 2, 3]])
    """
    counts, ndim = checked_sizes([pad]), tensor_argument(input).ndim
    if len(counts) % 2 or len(counts) > 2 * ndim:
        raise error(RuntimeError, f"expected pairs, for at most {ndim} dimensions, but got {list(counts)}.")
    if mode != "constant":
        if mode not in tuple(_COPYING_MODES) or not counts or ndim - len(counts) // 2 not in (1, 2):
            raise error(
                RuntimeError if ndim == len(counts) // 2 else NotImplementedError,
                f"expected mode 'constant', or one of {list(_COPYING_MODES)} with a pair for each dimension after the"
                f" channels, but got {mode!r} with {list(counts)} for {list(input.shape)}.",
            )
        if value:
            raise error(RuntimeError, f"mode {mode!r} takes no `value`. Leave it out.")
    # PyTorch's autocast widens these.
    is_widened = mode == "replicate" or (mode == "reflect" and len(counts) < 6)
    return (_padded_in_float32 if is_widened else _padded)(input, counts, mode, value)


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`nn.functional.pad` with a constant.

    >>> constant_pad_nd(flow.ones(1), (1, 1), 5)
    tensor([5., 1., 5.])
    """
    return _pad(input, pad, value=value)


def _padded(input: Tensor, counts: tuple[int, ...], mode: str, value: float | None) -> Tensor:
    result = input
    for back, (before, after) in enumerate(zip(counts[::2], counts[1::2]), 1):
        if result.shape[-back] + before + after < (mode != "constant"):
            raise error(RuntimeError, f"{list(counts)} crops away all of a tensor of shape {list(input.shape)}.")
        if not before and not after and result.shape[-back]:
            continue
        if mode == "constant":
            result = _with_constant(result, -back, before, after, 0 if value is None else value)
        else:
            result = _with_copies(result, -back, before, after, mode)
    if result is input:
        return input.clone()
    return result.contiguous() if mode == "circular" else formatted_like(result, input)


_pad, _padded_in_float32 = pad, autocast_float32(_padded)


def _cropped(x: Tensor, dim: int, before: int, after: int) -> Tensor:
    return x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))


def _with_constant(x: Tensor, dim: int, before: int, after: int, value: float) -> Tensor:
    def border(width: int) -> Tensor:
        return x.new_full([max(width, 0) if own == dim else size for own, size in enumerate(x.shape, -x.ndim)], value)

    return cat([border(before), _cropped(x, dim, before, after), border(after)], dim)


def _with_copies(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    if mode == "circular":  # it wraps around what is left after cropping
        x, before, after = _cropped(x, dim, before, after), max(before, 0), max(after, 0)
    source_of, widest = _COPYING_MODES[mode]
    size = x.shape[dim]
    if not size or max(before, after) > widest(size):
        raise error(RuntimeError, f"a size of {size} is too small to pad by {before, after} in mode {mode!r}.")
    return x.index_select(dim, source_of(indices_along(shaped_like(x, [before + size + after]), 0) - before, size))
