"""The unpickler behind `weights_only=True`, which builds tensors and plain data, and runs nothing else."""

from __future__ import annotations

import _codecs
import collections
import contextlib
import functools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fluvial.core.device import device as Device
from fluvial.core.tensor import Tensor
from fluvial.serialization.pt.unpickling import DATA_TYPES, REBUILDERS, Refusal, Unpickler, counterpart

_allowed_by_user: dict[str, Any] = {}
_DEEPEST_TUPLE = 100
_WORK_PER_BYTE = 16  # a pickle can name a large value again in two bytes, and have it copied or hashed each time


def _refusal(what: str) -> Exception:
    return Refusal(
        f"load: the file {what}, so opening it could run code. If you trust it, pass `weights_only=False`, or allow"
        " its classes with `fluvial.serialization.add_safe_globals`."
    )


def _is_among(obj: Any, known: dict[str, Any]) -> bool:
    return any(obj is each for each in known.values())


def _suits(kind: Any, arguments: tuple[Any, ...]) -> bool:
    """A huge size, a huge expanded tensor to iterate over, or a codec that decompresses would exhaust memory."""
    plain = str, bytes, float, list, tuple, dict, *([int] if kind in (Device, complex) else [])
    if not all(type(argument) in plain for argument in arguments):
        return False
    if kind in (dict, collections.OrderedDict):
        return all(type(pair) in (list, tuple) for pairs in arguments for pair in pairs)
    if kind in (bytes, bytearray, _codecs.encode):
        return arguments[1:] in (("latin1",), ("latin-1",)) or (kind is not _codecs.encode and not arguments[1:])
    return True


class CarefulUnpickler(Unpickler):
    """Vets each step that calls something or changes an object, and bounds the work by the pickle's length."""

    stack: list[Any]
    metastack: list[list[Any]]
    dispatch = dict(Unpickler.dispatch)

    def load(self) -> Any:
        self._copied = 0
        self._tuples: dict[int, tuple[Any, int, int]] = {}  # each with its depth and its size, if it were unfolded
        return super().load()

    def _find_other(self, module: str, name: str, path: str) -> Any:
        if path in _allowed_by_user:
            return _allowed_by_user[path]
        if "sparse" in path or "qtensor" in path or "nested" in path:
            raise NotImplementedError(f"load: the file needs {path}, but fluvial has only plain, dense tensors.")
        for allowed in _allowed_by_user.values():  # fluvial's classes are saved by their public names, or PyTorch's
            if getattr(allowed, "__name__", None) == name and counterpart(module, name) is allowed:
                return allowed
        raise _refusal(f"names {path}")

    def _check_work(self, amount: int) -> None:
        if amount > _WORK_PER_BYTE * self.file.tell():
            raise Refusal(
                "load: the file unfolds into far more than it holds. If you trust it, pass `weights_only=False`."
            )

    def _count_copies(self, values: tuple[Any, ...]) -> None:
        """Whatever takes `values` may copy each of them. `_make_tuple` has bounded this walk."""
        for value in values:
            if isinstance(value, str | bytes | list | tuple | dict):
                self._copied += len(value)
                self._check_work(self._copied)
            if type(value) is tuple:
                self._count_copies(value)

    def _call(self, step: Callable[[Any], None]) -> None:
        function, arguments = self.stack[-2:]
        if type(arguments) is not tuple:
            raise _refusal(f"has a {type(arguments).__name__} for a tuple of arguments")
        if _is_among(function, DATA_TYPES):
            if not _suits(function, arguments):
                raise _refusal(f"calls {function.__name__} with unusual arguments")
        elif not _is_among(function, REBUILDERS) and not _is_among(function, _allowed_by_user):
            raise _refusal(f"calls {getattr(function, '__name__', type(function).__name__)}")
        self._count_copies(arguments)
        step(self)

    def _set_state(self, step: Callable[[Any], None]) -> None:
        target, state = self.stack[-2:]
        if type(target) is collections.OrderedDict and type(state) is dict:  # a state dict's `_metadata`
            if any(hasattr(target, name) or callable(value) for name, value in state.items()):
                raise _refusal("replaces the methods of a dict")
        elif not _is_among(type(target), _allowed_by_user) or isinstance(target, Tensor):
            raise _refusal(f"sets the state of a {type(target).__name__}")
        self._count_copies((state,))
        step(self)

    def _add_to(self, step: Callable[[Any], None], place: int | None) -> None:
        """The container is at `place` on the stack, or else below the last mark."""
        target = self.metastack[-1][-1] if place is None else self.stack[place]
        is_plain = type(target) in (list, dict, set, collections.OrderedDict, collections.Counter)
        if not is_plain and (isinstance(target, Tensor) or not _is_among(type(target), _allowed_by_user)):
            raise _refusal(f"adds items to a {type(target).__name__}")
        step(self)

    def _make_tuple(self, step: Callable[[Any], None]) -> None:
        """Python hashes a tuple by a recursion that has no limit, and that visits a shared part each time."""
        step(self)
        made = self.stack[-1]
        parts = [self._tuples.get(id(item), (None, 0, 1)) for item in made]
        depth, size = 1 + max((part[1] for part in parts), default=0), 1 + sum(part[2] for part in parts)
        if depth > _DEEPEST_TUPLE:
            raise _refusal(f"has tuples nested {depth} deep")
        self._check_work(size)
        self._tuples[id(made)] = made, depth, size

    def _refuse(self, step: Callable[[Any], None]) -> None:
        raise _refusal("uses a step of the pickle protocol that plain data does not need")


def _vet(names: str, check: Callable[..., None], **options: Any) -> None:
    for name in names.split():
        code = getattr(pickle, name)[0]
        CarefulUnpickler.dispatch[code] = functools.partial(check, step=Unpickler.dispatch[code], **options)


_vet("REDUCE NEWOBJ", CarefulUnpickler._call)
_vet("BUILD", CarefulUnpickler._set_state)
_vet("APPEND", CarefulUnpickler._add_to, place=-2)
_vet("SETITEM", CarefulUnpickler._add_to, place=-3)
_vet("APPENDS SETITEMS ADDITEMS", CarefulUnpickler._add_to, place=None)
_vet("TUPLE TUPLE1 TUPLE2 TUPLE3", CarefulUnpickler._make_tuple)
_vet("INST OBJ NEWOBJ_EX BYTEARRAY8 EXT1 EXT2 EXT4", CarefulUnpickler._refuse)


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` call these classes and functions without `weights_only=False`. One may be paired with its path."""
    for entry in safe_globals:
        obj, path = entry if isinstance(entry, tuple) else (entry, f"{entry.__module__}.{entry.__qualname__}")
        _allowed_by_user[path] = obj


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` has been given."""
    return list(_allowed_by_user.values())


def clear_safe_globals() -> None:
    """Undo `add_safe_globals`."""
    _allowed_by_user.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    before = dict(_allowed_by_user)
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _allowed_by_user.clear()
        _allowed_by_user.update(before)
