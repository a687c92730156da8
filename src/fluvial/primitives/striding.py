"""Views with any strides.

Strides speak of memory, which a batch, a tangent or one rank's piece may arrange otherwise. So they are taken as steps
through a *vector*, the last dimension of the operand, which means the same in every mode.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fluvial.core.dispatch import apply_view, refresh
from fluvial.core.errors import error
from fluvial.core.host import computed
from fluvial.core.meta import Meta, memory_order
from fluvial.core.primitive import Call, Labels
from fluvial.core.state import forbid_replay, state
from fluvial.core.tensor import Tensor, handle, operand
from fluvial.ir.steps import span
from fluvial.primitives.creation import blank_like, full_like, positions
from fluvial.primitives.indexing import scattered
from fluvial.primitives.logic import choose
from fluvial.primitives.views import ViewPrimitive

Sizes = tuple[int, ...]


class Restride(ViewPrimitive):
    """Replaces the last dimension by `shape`: `out[..., i, j] = x[..., start + i * strides[0] + j * strides[1]]`."""

    def infer(self, x: Meta, *, shape: Sizes, strides: Sizes, start: int) -> Meta:
        return x.view((*x.shape[:-1], *shape), (*x.strides[:-1], *(stride * x.strides[-1] for stride in strides)))

    def skips(self, call: Call) -> Sequence[int]:
        (x,) = call.operands
        return (call.named["start"] * x.strides[-1] * x.dtype.itemsize,)

    def labels(self, call: Call) -> Labels:
        batch = range(call.operands[0].ndim - 1)
        return Labels([[*batch, None]], [[*batch, *[None] * len(call.named["shape"])]])

    def vjp_x(self, grad: Tensor, shape: Sizes, strides: Sizes, start: int, call: Call) -> Tensor:
        whole = call.operands[0].shape
        rows = grad.reshape((*whole[:-1], math.prod(shape)))
        return scattered(rows, (_addresses(grad, shape, strides) + start).expand(rows.shape), -1, whole)


def _addresses(like: Tensor, shape: Sizes, strides: Sizes) -> Tensor:
    return positions(blank_like(like, attributes=(shape,)), attributes=(strides,)).reshape(-1)


class Span(ViewPrimitive):
    """All the memory from the first element to the last, as a vector, for last dimensions with gaps or overlaps."""

    linear_in = ()  # a tangent has other strides

    def infer(self, x: Meta, *, shape: Sizes, strides: Sizes) -> Meta:
        batch = x.ndim - len(shape)
        if any(size > 1 and own != stride for size, own, stride in zip(shape, x.strides[batch:], strides)):
            raise error(
                RuntimeError,
                f"a tensor with gaps or overlaps, of shape {list(shape)} and strides {strides}, cannot be split across"
                " ranks, or written to and differentiated, through `as_strided`. Clone it first.",
            )
        return x.view((*x.shape[:batch], span(shape, strides)), (*x.strides[:batch], 1))

    def vjp_x(self, grad: Tensor, shape: Sizes, strides: Sizes) -> Tensor:
        # Elements that share a place share its gradient.
        addresses = _addresses(grad, shape, strides)
        ones = full_like(addresses, operand(1), attributes=(addresses.dtype, None))
        sharers = scattered(ones, addresses, -1, grad.shape[-1:])
        return restrided(grad / choose(sharers == 0, 1, sharers), shape, strides)


restride, span_of = Restride(), Span()


def restrided(vectors: Tensor, shape: Sizes, strides: Sizes, start: int = 0) -> Tensor:
    """The caller has seen to it that the result lies within the last dimension of `vectors`."""
    return apply_view(restride, vectors, (shape, strides, start))


def memory_around(x: Tensor, start: int, stop: int) -> tuple[Tensor, int]:
    """A vector that views `x`'s storage from element `start` to `stop` at least, and where in the storage it begins."""

    def covers(tensor: Tensor) -> bool:
        first = tensor.storage_offset()
        return tensor.dtype is x.dtype and first <= start and stop <= first + span(tensor.shape, tensor._meta.strides)

    view, root = refresh(x)._view, x
    # What lies beyond a view, or in its gaps, belongs to its base, and so does the gradient of that.
    if view is not None and view.is_attached(x) and covers(view.base) and not (x._meta.is_dense and covers(x)):
        root = view.base if x._node is not None or view.base._node is None else view.base.detach()
    if root is not x or start != x.storage_offset() or not covers(x):
        depend_on_storage(x)
    if not covers(root):
        return _whole_storage(x, stop), 0
    meta = root._meta
    if meta.is_dense:
        return root.permute(memory_order(meta.shape, [meta])).view(-1), root.storage_offset()
    return apply_view(span_of, root, (meta.shape, meta.strides)), root.storage_offset()


def depend_on_storage(x: Tensor) -> None:
    """A replay would bring a tensor that is like `x`, but may lie anywhere in a storage of any size."""
    if x._storage.memory is not None:
        forbid_replay()


def elements_stored(x: Tensor) -> int:
    """The size of a plain tensor's storage."""
    if x.is_meta:
        return x.storage_offset() + span(x.shape, x._meta.strides)
    return (x if x._storage.memory is not None else computed(x))._storage.memory.nbytes // x.dtype.itemsize


def _whole_storage(x: Tensor, needed: int) -> Tensor:
    is_plain = x._level is None and (x._node is None or not state.grad_enabled)
    stored = elements_stored(x) if x._level is None else 0
    if needed > stored or not is_plain:
        raise error(
            RuntimeError,
            f"the view needs a storage of {needed} elements, and reaches outside the tensor {x._meta}"
            f" at offset {x.storage_offset()}. Check the sizes, the strides and the offset.",
        )
    whole = handle(x._meta.view((stored,), (1,)), x._storage)
    if state.recorder is not None:
        state.recorder.note_views(x, [whole])
    return whole
