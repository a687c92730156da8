"""Writing into tensors. Every in-place op ends in `write`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from fluvial.core.dispatch import ViewStep, data_of, refresh, replay, tape, tracked_operands
from fluvial.core.errors import error
from fluvial.core.level import Level, deeper
from fluvial.core.meta import Meta, broadcast_shapes
from fluvial.core.primitive import Call, Primitive
from fluvial.core.promotion import can_cast
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, as_operand, operand
from fluvial.ir import dtypes
from fluvial.primitives.creation import blank_like, converted, copy_of, full_like, order_of
from fluvial.primitives.logic import choose
from fluvial.primitives.loop import Body
from fluvial.primitives.pointwise import Elementwise, Pointwise


class Copy(Elementwise):
    """The result lies in `destination`'s own memory."""

    unread = ("destination",)

    def infer(self, destination: Meta, source: Meta) -> Meta:
        if broadcast_shapes(source.shape, destination.shape) != destination.shape:
            raise error(
                RuntimeError,
                f"a result of shape {list(source.shape)} does not fit a tensor of shape {list(destination.shape)}."
                " Use the out-of-place form.",
            )
        if destination.numel and any(n > 1 and not stride for n, stride in zip(destination.shape, destination.strides)):
            raise error(
                RuntimeError, "several elements of the written tensor share one place in memory. Clone it first."
            )
        return destination

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return converted(body, args[0], call.result.dtype)


class Overwrite(Primitive):
    """What a write is to the tape: `base`, with `source` in the part that `steps` view. It never runs."""

    is_holomorphic = False  # the steps may view a complex base as real

    def infer(self, base: Meta, source: Meta, *, steps: tuple[ViewStep, ...]) -> Meta:
        return base

    def vjp_base(self, grad: Tensor, steps: tuple[ViewStep, ...], call: Call) -> Tensor:
        remaining = copy_of(grad, order=order_of(call.result))
        write(replay(steps, remaining), operand(0))
        return remaining

    def vjp_source(self, grad: Tensor, steps: tuple[ViewStep, ...], call: Call) -> Tensor:
        # The steps may need the base's strides.
        return replay(steps, copy_of(grad, order=order_of(call.result))) if steps else grad


copy, overwrite = Copy(), Overwrite()


def write(destination: Tensor, source: Tensor, *, derived: bool = False) -> Tensor:
    """`destination.copy_(source)`. A source `derived` from the destination carries all its history already."""
    if source._meta.device is not destination._meta.device and (source._meta.ndim or not source.is_cpu):
        source = source.to(destination._meta.device)
    call = copy.call(((), refresh(destination)._meta, refresh(source)._meta))
    if destination._view is destination._level is source._level is destination._node is source._node is None:
        _write_locally(call, destination, source)
        return destination
    if destination._view is not None and not destination._view.is_attached(destination):
        destination._view = None
    view = destination._view
    base, steps = (destination, ()) if view is None else (view.base, view.steps)
    level = deeper(destination._level, source._level)
    may_track = state.grad_enabled and dtypes.is_inexact(destination._meta.dtype)
    if may_track and (base._level is None or base._level.is_open):
        _check_not_leaf(destination, base)
    if level is not None and not level.is_open and destination._level is not level:
        return write(destination, level.unwrap_to_read(source), derived=derived)
    if destination._level is not level:
        assert level is not None
        level.adopt(base)
        if view is not None:
            view.version = -1
            refresh(destination)

    if level is not None:
        if state.recorder is not None:
            state.recorder.note_sources((destination, source))
        level.write(destination, source)
    else:
        _write_locally(call, destination, source)
    if may_track and tracked_operands((base, source), level):
        old = alias(base) if derived and not steps and source._node is not None else base
        call = overwrite.call(((steps,), base._meta, source._meta))
        _record_write(call, (old, source), base, level)
    return destination


def _record_write(call: Call, operands: Sequence[Tensor], base: Tensor, level: Level | None) -> None:
    old = base._node
    tape.record(call, tracked_operands(operands, level), operands, (base,))
    base._rewrites += 1
    if old is not None:
        tape.follow_write(old, base)


def _check_not_leaf(destination: Tensor, base: Tensor) -> None:
    if base._node is not None and (base._node.is_leaf or base._is_piece_of_leaf):
        what = "a leaf tensor" if destination._view is None or not destination._view.path else "a view of a leaf tensor"
        raise error(
            RuntimeError,
            f"{what} that requires grad is being used in an in-place operation. Write to it under `no_grad()`,"
            " or clone it first.",
        )


def _write_locally(call: Call, destination: Tensor, source: Tensor) -> None:
    storage = destination._storage
    if call.has_values:
        if _may_overlap(destination, source):
            source = copy_of(source.detach())
            call = copy.call(((), destination._meta, source._meta))
        if state.recorder is not None:
            state.recorder.record_write(call, destination, source)
        else:
            data = data_of(destination)
            storage.prepare_for_write()
            call.execute(data, data_of(source), data)
    storage.version += 1


def _may_overlap(destination: Tensor, source: Tensor) -> bool:
    """Whether writing an element could change another that is still to be read."""
    if destination._storage is not source._storage:
        return destination._storage.overlaps(source._storage)
    return destination._meta is not source._meta or destination._offset != source._offset


def is_tracked(tensor: Tensor) -> bool:
    """Whether any level's tape follows `tensor`."""
    while refresh(tensor)._node is None and tensor._level is not None:
        tensor = tensor._inner
    return tensor._node is not None


def check_writable(destination: Tensor) -> None:
    """Refuse an expanded tensor."""
    copy.call(((), destination._meta, destination._meta))


def can_write_directly(destination: Tensor, *sources: Tensor) -> bool:
    """Whether a kernel may change `destination`'s memory as it reads `sources`, with no tape or level to tell."""
    check_writable(destination)
    operands = (destination, *sources)
    if state.recorder is not None or any(refresh(x)._data is None for x in operands):
        return False
    base, storage = destination._view.base if destination._view else destination, destination._storage
    if state.grad_enabled and any(x._node is not None for x in (base, *operands)):
        return False
    return not any(x._storage is storage or x._storage.overlaps(storage) for x in sources)


def copy_to_write(x: Tensor, *sources: Tensor) -> Tensor:
    """A copy of `x` that `sources` can be written into: it is batched if one of them is."""
    result = x
    for source in sources:
        if source._level is not None and source._level is not result._level:
            always = full_like(blank_like(source, attributes=((),)), operand(True), attributes=(dtypes.bool, None))
            result = choose(always, result, False)
    return copy_of(x) if result is x else result


def rebind(tensor: Tensor, make_view: Callable[[Tensor], Tensor]) -> Tensor:
    """Turn a handle into a view of what it was."""
    node, view = refresh(tensor)._node, tensor._view
    if state.grad_enabled:
        _check_not_leaf(tensor, tensor)
    old = alias(tensor, node)
    old._view, old._rewrites = view, tensor._rewrites
    if state.recorder is not None:
        state.recorder.note_sources((tensor,))
        if tensor._storage.memory is not None:
            state.recorder.forbid_replay()  # the handle may outlive the call
    # Even under `no_grad`, a tensor's node has to expect gradients of its shape.
    keeps_node = node is None or node.is_leaf
    was_enabled, state.grad_enabled = state.grad_enabled, state.grad_enabled or not keeps_node
    try:
        new = make_view(old)
    finally:
        state.grad_enabled = was_enabled
    if new._meta is not tensor._meta or new._offset != tensor._offset or new._storage is not tensor._storage:
        # Its earlier views find `old`, their base from now on, through its own view.
        is_leaf = node is not None and node.is_leaf
        alias(new, node if keeps_node else new._node, into=tensor)._view = None if is_leaf else new._view
        if not keeps_node:
            tape.follow_write(node, tensor)
            if state.recorder is not None and (tensor._level is None or not tensor._level.depth):
                state.recorder.tracked.append(ref(tensor))
    return tensor


def update(function: Callable[..., Tensor], destination: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The in-place form of `function`: compute, then write."""
    tensors = [destination, *(arg for arg in (*args, *kwargs.values()) if isinstance(arg, Tensor))]
    old = destination
    if state.grad_enabled and any(map(is_tracked, tensors)):
        # The derivative may need values that the write is about to destroy.
        def kept(arg: Any) -> Any:
            return copy_of(arg) if isinstance(arg, Tensor) and arg._storage is destination._storage else arg

        old, args, kwargs = kept(destination), tuple(map(kept, args)), {name: kept(v) for name, v in kwargs.items()}
    return write_result(destination, function(old, *args, **kwargs), derived=True)


def write_result(destination: Tensor, result: Tensor, *, derived: bool = False) -> Tensor:
    """`write`, but it refuses to lose the result's kind, as in-place and `out=` forms do."""
    if not can_cast(result._meta.dtype, destination._meta.dtype):
        raise error(
            RuntimeError,
            f"a result of {result.dtype} cannot be stored in a tensor of {destination.dtype}."
            " Use the out-of-place form, or convert the tensor first.",
        )
    return write(destination, result, derived=derived)


def update_pointwise(primitive: Pointwise, destination: Tensor, *others: Tensor) -> Tensor:
    """`update`, for one primitive. On plain tensors its kernel writes straight into `destination`."""
    operands = (destination, *others)
    key: list[Any] = [()]
    buffers, is_tracked = [], False
    for x in operands:
        if (x if x._view is None else refresh(x))._data is None or state.recorder is not None:
            break
        key.append(x._meta)
        buffers.append(x._data)
        is_tracked = is_tracked or (x._node is not None and state.grad_enabled)
    else:
        call = primitive.call(tuple(key))
        if _can_run_in_place(call, operands, is_tracked):
            storage = destination._storage
            if is_tracked:
                _check_not_leaf(destination, destination)
            storage.prepare_for_write()
            call.execute(*buffers, destination._data)
            storage.version += 1
            if is_tracked and primitive.is_differentiable:
                _record_write(call, operands, destination, None)
            return destination
    return update(primitive, destination, *others)


def binary_update(primitive: Pointwise) -> Callable[[Tensor, Any], Tensor]:
    """An in-place operator: `update_pointwise` for a tensor or number, with a short cut if no tape follows them."""
    find = primitive.calls.get

    def operator(a: Tensor, b: Any) -> Tensor:
        if not isinstance(b, Tensor) and (b := as_operand(b)) is None:
            return NotImplemented
        x, y, call = a._data, b._data, find(((), a._meta, b._meta))
        if call is None or x is None or y is None or a._view is not None or b._view is not None:
            return update_pointwise(primitive, a, b)
        if state.recorder is not None or ((a._node is not None or b._node is not None) and state.grad_enabled):
            return update_pointwise(primitive, a, b)
        if call.result is not a._meta or primitive.explain_failure(call) or _may_overlap(a, b):
            return update(primitive, a, b)
        a._storage.prepare_for_write()
        call.execute(x, y, x)
        a._storage.version += 1
        return a

    return operator


def _can_run_in_place(call: Call, operands: Sequence[Tensor], is_tracked: bool) -> bool:
    destination, *others = operands
    if call.result is not destination._meta or call.primitive.explain_failure(call):  # type: ignore[attr-defined]
        return False
    if not is_tracked:
        for other in others:  # noqa: SIM110  # a generator would cost as much as the kernel
            if _may_overlap(destination, other):
                return False
        return True
    shares_memory = any(other._storage is destination._storage or _may_overlap(destination, other) for other in others)
    return (
        destination._view is None
        and not shares_memory
        and not tape.saves_first_operand(call, tracked_operands(operands, None))
    )
