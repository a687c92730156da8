"""Shortcuts: for a signature that it has seen, a composite skips its checks and views, and goes to its kernels.

They are the very kernels that the body would run, so a shortcut changes no result.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from fluvial.core.arguments import explain, wrapping
from fluvial.core.caches import PlanCache
from fluvial.core.device import device as Device
from fluvial.core.dispatch import ViewStep, apply, apply_view, fresh, refresh
from fluvial.core.meta import Size
from fluvial.core.primitive import Call
from fluvial.core.state import state
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor, handle
from fluvial.ir.dtypes import dtype as DType

F = TypeVar("F", bound=Callable[..., Any])
_SIGNATURES_KEPT = 512
_IMMUTABLE = frozenset([type(None), bool, str, DType, Device, Size])
_UNKNOWN = object()
_new_tuple = tuple.__new__


class _NoShortcut(BaseException):
    """The body does more than to compute new tensors from its arguments."""


class _Entry(NamedTuple):
    call: Call
    operands: Sequence[Tensor]
    results: list[Tensor]


class _Rehearsal:
    """Stands in for the recorder while a body runs on tensors that have no values."""

    takes_shortcuts = False

    def __init__(self) -> None:
        self.entries: list[_Entry] = []

    def record(self, call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
        results = [handle(meta, Storage(None)) for meta in call.results]
        self.entries.append(_Entry(call, operands, results))
        return results

    def note_views(self, source: Tensor, views: Sequence[Tensor]) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise _NoShortcut  # a write, a read of values, a random draw, a fused op...


class _Shortcut:
    """A body's calls, for tensors that no tape follows. Views cost nothing here, since they are only metas."""

    __slots__ = ("calls", "kind", "metas", "numbers", "only_call", "scratch", "taped")

    def __init__(self, entries: list[_Entry], arguments: list[Tensor], returned: Any) -> None:
        self.kind: Any = type(returned) if isinstance(returned, tuple) else None
        results = list(returned) if self.kind else [returned]
        made = {x._storage: x._meta for entry in entries for x in entry.results}
        for x in results:
            whole = made.pop(x._storage, None) if isinstance(x, Tensor) else None
            if not whole or x._node or x._offset or whole.nbytes != x._meta.nbytes:
                raise _NoShortcut
        numbers = [x for entry in entries for x in entry.operands if isinstance(x._data, int | float)]
        self.numbers, self.metas = [x._data for x in numbers], [x._meta for x in results]
        self.scratch = list(made.values())
        storages = [*(x._storage for x in (*arguments, *numbers, *results)), *made]  # in the order of `run`'s buffers
        places = {storage: place for place, storage in enumerate(storages)}

        def place_of(x: Tensor) -> int:
            if x._offset or x._storage not in places:
                raise _NoShortcut
            return places[x._storage]

        picks = [[place_of(x) for x in (*entry.operands, *entry.results)] for entry in entries]
        self.calls = [(entry.call, itemgetter(*picked)) for entry, picked in zip(entries, picks)]
        is_usual = picks == [list(range(len(storages)))] and not self.kind and not made
        self.only_call = entries[0].call if is_usual else None  # it takes the buffers as they come
        try:
            self.taped: _Taped | None = _Taped(entries, arguments, numbers, results)
        except _NoShortcut:
            self.taped = None

    def run(self, tensors: list[Tensor]) -> Any:
        """None if only the body can give the tape or the recorder what it needs."""
        buffers = []
        for tensor in tensors:
            if tensor._node is not None and state.grad_enabled:
                return self.taped and self._packed(self.taped.run(tensors))
            buffers.append(tensor._data)
        if (recorder := state.recorder) is not None:
            if self.only_call is None or self.numbers or not self.only_call.has_values:
                return self.taped and self._packed(self.taped.run(tensors))
            (result,) = recorder.record(self.only_call, tensors)
            result._meta = self.metas[0]
            return result
        buffers += self.numbers
        if self.only_call is not None:
            result = fresh(self.metas[0])
            self.only_call.execute(*buffers, result._data)
            return result
        results = []
        for meta in self.metas:
            results.append(result := fresh(meta))
            buffers.append(result._data)
        for meta in self.scratch:
            buffers.append(meta.allocate(meta.nbytes))
        for call, pick in self.calls:
            call.execute(*pick(buffers))
        return self._packed(results)

    def _packed(self, results: list[Tensor]) -> Any:
        return results[0] if self.kind is None else _new_tuple(self.kind, results)


class _Taped:
    """A body's calls and views, for a tape or a recorder. Tensors are numbered: arguments, numbers, then as made."""

    __slots__ = ("calls", "numbers", "results")

    def __init__(
        self, entries: list[_Entry], arguments: list[Tensor], numbers: list[Tensor], results: list[Tensor]
    ) -> None:
        self.numbers = numbers
        self.calls: list[tuple[Call | ViewStep, list[int]]] = []
        known = [*arguments, *numbers]
        places = {id(x): place for place, x in enumerate(known)}

        def place_of(x: Tensor) -> int:
            if id(x) not in places:
                if x._view is None:  # it was detached
                    raise _NoShortcut
                place = place_of(x._view.base)
                for step in x._view.steps:
                    if step[0].has_several_results:
                        raise _NoShortcut
                    self.calls.append((step, [place]))
                    place = len(known)
                    known.append(x)
                places[id(x)] = place
            return places[id(x)]

        for call, operands, outputs in entries:
            self.calls.append((call, list(map(place_of, operands))))
            places |= {id(x): place for place, x in enumerate(outputs, len(known))}
            known += outputs
        self.results = list(map(place_of, results))

    def run(self, tensors: list[Tensor]) -> list[Tensor]:
        tensors += self.numbers
        find = tensors.__getitem__
        for call, places in self.calls:
            if isinstance(call, Call):
                made = apply(call.primitive, *map(find, places), attributes=call.attributes)
                tensors += made if type(made) is tuple else (made,)
            else:
                tensors.append(apply_view(call[0], tensors[places[0]], call[1]))
        return list(map(find, self.results))


def _add_signature(args: Iterable[Any], key: list[Any], tensors: list[Tensor]) -> bool:
    """Returns whether the arguments are all plain tensors and immutable values, or sequences of those."""
    for arg in args:
        kind = type(arg)
        if kind is int:
            key.append(arg)
        elif kind is float:
            key += kind, arg or repr(arg)  # the sign of a zero matters
        elif isinstance(arg, Tensor):
            is_uncomputed = (arg if arg._view is None else refresh(arg))._data is None
            if is_uncomputed and (arg._level is not None or state.recorder is None):
                return False
            key.append(arg._meta)
            tensors.append(arg)
        elif kind is list or kind is tuple:
            key += kind, len(arg)
            if not _add_signature(arg, key, tensors):
                return False
        elif kind in _IMMUTABLE or isinstance(arg, enum.Enum):
            key += kind, arg
        else:
            return False
    return True


def _without_values(arg: Any, tensors: list[Tensor]) -> Any:
    """Each tensor gets a storage of its own, so that the shortcut holds whether or not the arguments alias."""
    if isinstance(arg, Tensor):
        tensors.append(handle(arg._meta, Storage(None)))
        return tensors[-1]
    return type(arg)([_without_values(item, tensors) for item in arg]) if type(arg) in (list, tuple) else arg


def _rehearsed(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Shortcut | None:
    arguments: list[Tensor] = []
    args, values = _without_values((args, tuple(kwargs.values())), arguments)
    rehearsal, outer = _Rehearsal(), state.recorder
    state.recorder = cast(Any, rehearsal)
    try:
        return _Shortcut(rehearsal.entries, arguments, body(*args, **dict(zip(kwargs, values))))
    except _NoShortcut:
        return None
    finally:
        state.recorder = outer


def shortcut(body: F) -> F:
    """Mark a short composite whose Python would cost more than its kernels.

    What it does must follow from its tensors' metas and its other arguments. It simply runs for tensors that are not
    plain, in a static plan, and for signatures with which it writes, reads values or returns a view of an argument.
    """
    shortcuts = PlanCache(_SIGNATURES_KEPT)
    seen_once: set[int] = set()  # hashes, which keep no metas alive

    def learn(key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Shortcut | None:
        # A rehearsal costs several calls, which a number that changes with each call would never repay.
        if hash(key) in seen_once:
            return shortcuts.remember(key, _rehearsed(body, args, kwargs))
        if len(seen_once) >= _SIGNATURES_KEPT:
            seen_once.clear()
        seen_once.add(hash(key))
        return None

    def shortened(*args: Any, **kwargs: Any) -> Any:
        try:
            if (recorder := state.recorder) is None or recorder.takes_shortcuts:
                key: list[Any] = [state.autocast, state.default_device]
                tensors: list[Tensor] = []
                if kwargs:
                    key.append(tuple(kwargs))
                if _add_signature((*args, *kwargs.values()) if kwargs else args, key, tensors):
                    known = shortcuts.get(tuple(key), _UNKNOWN)
                    if known is _UNKNOWN:
                        known = learn(tuple(key), args, kwargs)
                    if known is not None and (result := known.run(tensors)) is not None:
                        return result
            return body(*args, **kwargs)
        except Exception as fault:
            explain(fault, body, args, kwargs)
            raise

    return cast(F, wrapping(shortened, body))
