"""The path of one primitive call: views, levels, the tape, recording, and at last the kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy import empty

from fluvial.backends.allocator import SMALL, allocate
from fluvial.core.errors import error
from fluvial.core.level import Level
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Primitive
from fluvial.core.state import state
from fluvial.core.storage import Storage, bytes_from
from fluvial.core.tensor import Tensor, alias, as_operand, handle
from fluvial.ir import dtypes

# One view op: its primitive, its attributes, and which of its results.
ViewStep: TypeAlias = tuple[Primitive, tuple[Any, ...], int]
_BYTE = dtypes.uint8._numpy
_new = object.__new__


class Tape:
    """The stage that autograd registers."""

    # (call, operands, results, level): give the results their nodes.
    record: Callable[[Call, Sequence[Tensor], Sequence[Tensor], Level | None], None]
    saves_first_operand: Callable[[Call, Sequence[Tensor]], bool]


tape = Tape()


class View:
    """How a tensor was made from its base, so that it can be made again after a write to that."""

    __slots__ = ("base", "rewrites", "steps", "version")

    def __init__(self, base: Tensor, steps: tuple[ViewStep, ...]) -> None:
        self.base = base
        self.steps = steps
        self.rewrites = base._rewrites
        self.version = base._storage.version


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
    base, level = view.base, tensor._level
    if base._storage is not tensor._storage:
        tensor._view = None  # the base was rebound
        return tensor
    view.version = tensor._storage.version
    has_new_history = base._rewrites != view.rewrites or base._level is not level
    if has_new_history or (level is not None and level.views_may_copy):
        was_enabled, state.grad_enabled = state.grad_enabled, has_new_history
        try:
            remade = replay(view.steps, base)
        finally:
            state.grad_enabled = was_enabled
        alias(remade, remade._node if has_new_history else tensor._node, into=tensor)
        tensor._view = remade._view
    return tensor


def fresh(meta: Meta) -> Tensor:
    """An uninitialised tensor. This is `handle(meta, Storage(allocate(...)))`, inlined."""
    nbytes = meta.nbytes
    storage = _new(Storage)
    tensor = _new(Tensor)
    storage.memory = tensor._data = empty(nbytes, _BYTE) if nbytes < SMALL else allocate(nbytes)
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


def apply(primitive: Primitive, *operands: Tensor, attributes: tuple[Any, ...] = ()) -> Any:
    """Call `primitive`. It gives a tensor, or a tuple of them if its `infer` does."""
    key: list[Any] = [attributes]
    top = None
    tracked = False
    try:
        for x in operands:
            if x._view is not None:
                refresh(x)
            key.append(x._meta)
            level = x._level
            if level is not top and level is not None and (top is None or level.depth > top.depth):
                top, tracked = level, False
            if x._node is not None and level is top:
                tracked = True
    except AttributeError:
        raise error(TypeError, f"expected a tensor, but got {type(x).__name__}.") from None
    call = primitive.call(tuple(key))
    tracked = tracked and state.grad_enabled and (top is None or top.is_open)
    if tracked and primitive.decompose is not None:
        return primitive.decompose(*operands, **call.named)

    if top is not None:
        if state.recorder is not None:
            state.recorder.note_sources(operands)
        results = top.apply(call, operands)
    elif primitive.is_view:
        results = _view(call, operands[0])
    elif not call.on_cpu:
        results = [handle(meta, Storage(None)) for meta in call.results]
    elif state.recorder is not None:
        results = state.recorder.record(call, operands)
    else:
        results = [fresh(meta) for meta in call.results]
        call.execute(*[data_of(x) for x in operands], *[result._data for result in results])

    if primitive.is_view and (top is None or top.is_open):
        _remember_base(call, operands[0], results)
    if tracked and primitive.is_differentiable:
        tape.record(call, operands, results, top)
    return results[0] if primitive.result_names == ("out",) else tuple(results)


Primitive.__call__ = apply  # type: ignore[method-assign,assignment]


def _view(call: Call, source: Tensor) -> list[Tensor]:
    skips: Any = call.memo.get("skips") or call.memo.setdefault("skips", call.primitive.skips(call))  # type: ignore[attr-defined]
    storage, offset = source._storage, source._offset
    views = [handle(meta, storage, offset + skip) for meta, skip in zip(call.results, skips)]
    if state.recorder is not None:
        state.recorder.note_views(source, views)
    return views


def _remember_base(call: Call, source: Tensor, views: Sequence[Tensor]) -> None:
    primitive, known = call.primitive, source._view
    base, steps = (source, ()) if known is None else (known.base, known.steps)
    if not primitive.is_differentiable:
        # A detached tensor is its own base, unless it needs the true one to see writes.
        if known is None or source._level is None or not source._level.views_may_copy:
            return
        base = alias(base)
    for index, view in enumerate(views):
        view._view = View(base, (*steps, (primitive, call.attributes, index)))


def unary(primitive: Primitive) -> Callable[[Tensor], Tensor]:
    """`apply` for one operand and no attributes, with a short cut for plain tensors."""
    find = primitive.calls.get
    is_differentiable = primitive.is_differentiable

    def function(input: Tensor) -> Tensor:
        try:
            data, call = input._data, find(((), input._meta))
        except AttributeError:
            return apply(primitive, input)
        if data is None or call is None or input._view is not None or state.recorder is not None:
            return apply(primitive, input)
        result = fresh(call.result)
        call.execute(data, result._data)
        if input._node is not None and is_differentiable and state.grad_enabled:
            tape.record(call, (input,), (result,), None)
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
        if x is None or y is None or call is None or a._view is not None or b._view is not None or state.recorder:
            return apply(primitive, a, b)
        result = fresh(call.result)
        call.execute(x, y, result._data)
        if (a._node is not None or b._node is not None) and is_differentiable and state.grad_enabled:
            tape.record(call, (a, b), (result,), None)
        return result

    return operator
