"""The path of one primitive call: views, levels, the tape, recording, and at last the kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy import empty

from fluvial.core.errors import error
from fluvial.core.level import Level
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Primitive, read_operands
from fluvial.core.state import state
from fluvial.core.storage import Storage, bytes_from
from fluvial.core.tensor import Tensor, alias, as_operand, handle
from fluvial.ir import dtypes

# One view op: its primitive, its attributes, and which of its results.
ViewStep: TypeAlias = tuple[Primitive, tuple[Any, ...], int]
# The steps before the last, and the last. Linked, so that a long chain of views takes linear time.
Path: TypeAlias = "tuple[Path, ViewStep] | None"
_BYTE = dtypes.uint8._numpy
_new = object.__new__


class Tape:
    """The stage that autograd registers."""

    # `record` and `saves_first_operand` take a call and its `tracked_operands`; `record` gives its results nodes.
    record: Callable[[Call, int, Sequence[Tensor], Sequence[Tensor]], None]
    follow_write: Callable[[Any, Tensor], None]  # takes a tensor's node from before a write, and the tensor
    saves_first_operand: Callable[[Call, int], bool]


tape = Tape()


class View:
    """How a tensor was made from its base, so that it can be made again after a write to that."""

    __slots__ = ("base", "base_meta", "base_offset", "path", "rewrites", "version")

    def __init__(self, base: Tensor, path: Path) -> None:
        self.base, self.base_meta, self.base_offset = base, base._meta, base._offset
        self.path = path
        self.rewrites = base._rewrites
        self.version = base._storage.version

    @staticmethod
    def of(source: Tensor, steps: Sequence[ViewStep]) -> View:
        """For the tensor that `steps` make from `source`."""
        known = source._view
        base, path = (known.base, known.path) if known and known.is_attached(source) else (source, None)
        for step in steps:
            path = path, step
        return View(base, path)

    @property
    def steps(self) -> tuple[ViewStep, ...]:
        steps, path = [], self.path
        while path is not None:
            path, step = path
            steps.append(step)
        return tuple(steps[::-1])

    def is_attached(self, tensor: Tensor) -> bool:
        """False once the base has been rebound, unless to a view of what it was, as by `t_`."""
        if self.base._view is not None and not self._fits(self.base, tensor):
            self.base = self.base._view.base
        return self._fits(self.base, tensor)

    def _fits(self, base: Tensor, tensor: Tensor) -> bool:
        was = self.base_meta
        is_same = base._meta is was or (base._meta.shape, base._meta.strides) == (was.shape, was.strides)
        return is_same and base._storage is tensor._storage and base._offset == self.base_offset


def replay(steps: Sequence[ViewStep], tensor: Tensor) -> Tensor:
    for primitive, attributes, index in steps:
        result = primitive(tensor, attributes=attributes)
        tensor = result[index] if type(result) is tuple else result
    return tensor


def refresh(tensor: Tensor) -> Tensor:
    """Bring a view up to date with writes to its base, which may have given that a new node, level or value."""
    view = tensor._view
    if view is None or view.version == tensor._storage.version:
        return tensor
    if not view.is_attached(tensor):
        tensor._view = None
        return tensor
    base, level = view.base, tensor._level
    view.version = tensor._storage.version
    has_new_history = base._rewrites != view.rewrites or base._level is not level
    if has_new_history or (level is not None and level.views_may_copy and view.path):
        was_enabled, state.grad_enabled = state.grad_enabled, has_new_history
        try:
            remade = replay(view.steps, base)
        finally:
            state.grad_enabled = was_enabled
        alias(remade, remade._node if has_new_history else tensor._node, into=tensor)
        tensor._view = View(base, view.path)
    return tensor


def fresh(meta: Meta) -> Tensor:
    """An uninitialised tensor. This is `handle(meta, Storage(allocate(...)))`, inlined."""
    storage = _new(Storage)
    tensor = _new(Tensor)
    storage.memory = tensor._data = empty(meta.nbytes, _BYTE) if meta.is_small else meta.allocate(meta.nbytes)
    storage.version = tensor._offset = 0
    storage.snapshot = tensor._node = tensor._view = tensor._level = tensor._inner = None
    tensor._meta = meta
    tensor._storage = storage
    return tensor


def data_of(tensor: Tensor) -> Any:
    """The bytes of a local tensor, which may have been computed since its handle was made."""
    if tensor._data is None:
        if tensor._storage.memory is None:
            raise error(
                RuntimeError,
                "this tensor has no value: it was made in a compiled function that failed, or that another thread"
                " is still running. Compute it again, or use it after that function returns.",
            )
        tensor._data = bytes_from(tensor._storage.memory, tensor._offset)
    return tensor._data


def _buffers(call: Call, operands: Sequence[Tensor]) -> list[Any]:
    """An operand that is not read need not have a value yet."""
    reads = read_operands(call)
    return [0 if n not in reads and x._storage.memory is None else data_of(x) for n, x in enumerate(operands)]


def apply(primitive: Primitive, *operands: Tensor, attributes: tuple[Any, ...] = ()) -> Any:
    """Call `primitive`. It gives a tensor, or a tuple of them if it has several results."""
    key: list[Any] = [attributes]
    buffers = []
    top = None
    tracked, bit = 0, 1  # a bit for each operand that the tape of the top level follows
    try:
        for x in operands:
            if x._view is not None and x._view.version != x._storage.version:
                refresh(x)
            key.append(x._meta)
            if x._data is not None:
                buffers.append(x._data)
            elif x._level is not None and (top is None or x._level.depth > top.depth):
                top, tracked = x._level, 0
            if x._node is not None and x._level is top:
                tracked |= bit
            bit <<= 1
    except AttributeError:
        raise error(TypeError, f"expected a tensor, but got {type(x).__name__}.") from None
    call = primitive.calls.get(tuple(key)) or primitive.call(tuple(key))
    if top is not None and (top.joins_outer_tape or not top.is_open):
        tracked = tracked_operands(operands, top)
    if tracked:
        if not state.grad_enabled:
            tracked = 0
        elif primitive.decompose is not None:
            return primitive.decompose(*operands, **call.named)

    results: Sequence[Tensor]
    recorder = state.recorder
    if top is not None:
        if recorder is not None:
            recorder.note_sources(operands)
        results = top.apply(call, operands)
    elif primitive.is_view:
        results = [handle(meta, x._storage, x._offset + skip) for meta, skip in zip(call.results, call.skips)]
        if recorder is not None:
            recorder.note_views(x, results)
    elif not call.has_values:
        results = [handle(meta, Storage(None)) for meta in call.results]
    elif recorder is not None:
        results = recorder.record(call, operands)
    else:
        if len(buffers) < len(operands):
            buffers = _buffers(call, operands)
        results = []
        for meta in call.results:
            results.append(fresh(meta))
            buffers.append(results[-1]._data)
        call.execute(*buffers)

    if primitive.is_view and (top is None or top.is_open):
        _remember_base(call, x, results)
    if tracked and primitive.is_differentiable:
        tape.record(call, tracked, operands, results)
    return tuple(results) if primitive.has_several_results else results[0]


Primitive.__call__ = apply  # type: ignore[method-assign,assignment]


def apply_view(primitive: Primitive, source: Tensor, attributes: tuple[Any, ...]) -> Tensor:
    """`apply` for a differentiable view with one result, with a short cut for plain tensors."""
    call, known, storage = primitive.calls.get((attributes, source._meta)), source._view, source._storage
    if call is None or source._level is not None or (known and known.version != storage.version):
        return apply(primitive, source, attributes=attributes)
    result = handle(call.result, storage, source._offset + call.skips[0])
    if state.recorder is not None:
        state.recorder.note_views(source, (result,))
    step = primitive, attributes, 0
    result._view = View(source, (None, step)) if known is None else View.of(source, (step,))
    if source._node is not None and state.grad_enabled:
        tape.record(call, 1, (source,), (result,))
    return result


def apply_moved_views(source: Tensor, steps: Sequence[ViewStep]) -> Tensor:
    """`apply_view` for each step. Their attributes begin with a dimension and a place, which only moves the view.

    A dataset asks for a new place each time. So a plain tensor takes the calls for place 0, and makes no new ones.
    """
    known, storage = source._view, source._storage
    is_stale = known is not None and known.version != storage.version
    if source._data is None or source._node is not None or is_stale or state.recorder is not None:
        for primitive, attributes, _ in steps:
            source = apply_view(primitive, source, attributes)
        return source
    meta, offset = source._meta, source._offset
    base, path = (known.base, known.path) if known is not None and known.is_attached(source) else (source, None)
    for step in steps:
        primitive, attributes, _ = step
        offset += attributes[1] * meta.strides[attributes[0]] * meta.dtype.itemsize
        key = (attributes[0], 0) + attributes[2:], meta  # unpacking takes twice as long
        meta, path = (primitive.calls.get(key) or primitive.call(key)).result, (path, step)
    view = handle(meta, storage, offset)
    view._view = View(base, path)
    return view


def tracked_operands(operands: Sequence[Tensor], level: Level | None) -> int:
    """A bit for each operand that the tape of `level` follows."""
    if level is not None and not level.is_open:
        return 0
    joins = level is not None and level.joins_outer_tape
    return sum(1 << number for number, x in enumerate(operands) if x._node is not None and (joins or x._level is level))


def _remember_base(call: Call, source: Tensor, views: Sequence[Tensor]) -> None:
    primitive = call.primitive
    # A detached tensor is its own base, unless it needs the true one to see writes.
    may_be_copy = source._view and source._view.path and source._level and source._level.views_may_copy
    if primitive.is_differentiable or may_be_copy:
        for index, result in enumerate(views):
            view = View.of(source, ((primitive, call.attributes, index),))
            result._view = view if primitive.is_differentiable else View(alias(view.base), view.path)


def unary(primitive: Primitive) -> Callable[[Tensor], Tensor]:
    """`apply` for one operand and no attributes, with a short cut for plain tensors."""
    find = primitive.calls.get
    is_differentiable = primitive.is_differentiable

    def function(input: Tensor) -> Tensor:
        try:
            data, call = input._data, find(((), input._meta))
        except AttributeError:
            return apply(primitive, input)
        recorder = state.recorder
        if call is None or input._view is not None:
            return apply(primitive, input)
        if recorder is None and data is not None:
            result = fresh(call.result)
            call.execute(data, result._data)
        elif recorder is not None and input._level is None and call.has_values:
            (result,) = recorder.record(call, (input,))
        else:
            return apply(primitive, input)
        if input._node is not None and is_differentiable and state.grad_enabled:
            tape.record(call, 1, (input,), (result,))
        return result

    return function


def binary(primitive: Primitive, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    """An operator: `apply` for a tensor and a tensor or number, with a short cut for plain tensors."""
    find = primitive.calls.get
    is_differentiable = primitive.is_differentiable

    def operator(a: Tensor, b: Any) -> Tensor:
        if not isinstance(b, Tensor):
            b = as_operand(b)
            if b is None:
                return NotImplemented
        if reflected:
            a, b = b, a
        x, y, call = a._data, b._data, find(((), a._meta, b._meta))
        recorder = state.recorder
        if call is None or a._view is not None or b._view is not None:
            return apply(primitive, a, b)
        if recorder is None and x is not None and y is not None:
            result = fresh(call.result)
            call.execute(x, y, result._data)
        elif recorder is not None and a._level is b._level is None and call.has_values:
            (result,) = recorder.record(call, (a, b))
        else:
            return apply(primitive, a, b)
        if (a._node is not None or b._node is not None) and is_differentiable and state.grad_enabled:
            tape.record(call, 2 if a._node is None else 1 if b._node is None else 3, (a, b), (result,))
        return result

    return operator
