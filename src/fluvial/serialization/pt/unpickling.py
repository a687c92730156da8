"""Unpicklers for PyTorch's pickles. The careful one builds tensors and plain data, and runs nothing else."""

from __future__ import annotations

import _codecs
import collections
import contextlib
import importlib
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from fluvial.core.device import META
from fluvial.core.device import device as Device
from fluvial.core.meta import Size
from fluvial.core.tensor import Tensor, alias
from fluvial.ir import dtypes
from fluvial.nn.parameter import Parameter
from fluvial.ops import TypedStorage, UntypedStorage, empty, empty_strided

_allowed_by_user: dict[str, Any] = {}


class Refusal(pickle.UnpicklingError):
    """The file may be whole, but it is not safe to open."""


def _rebuild_tensor(
    storage: TypedStorage,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool = False,
    hooks: Any = None,  # always empty
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    if not isinstance(storage, TypedStorage):
        raise TypeError(f"a tensor has a {type(storage).__name__} for a storage")
    tensor = empty(0, dtype=storage.dtype, device=storage.device).set_(storage, offset, shape, strides)
    if metadata:  # PyTorch conjugates and negates lazily
        tensor = tensor.conj() if metadata.get("conj") else tensor
        tensor = -tensor if metadata.get("neg") else tensor
    return tensor.requires_grad_(requires_grad)


def _rebuild_untyped_tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    requires_grad, hooks, dtype, *metadata = rest
    typed = TypedStorage(wrap_storage=storage.untyped(), dtype=dtype)
    return _rebuild_tensor(typed, offset, shape, strides, requires_grad, hooks, *metadata)


def _rebuild_meta_tensor(dtype: dtypes.dtype, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    return empty_strided(shape, strides, dtype=dtype, device=META, requires_grad=requires_grad)


def _with_attributes(tensor: Tensor, attributes: Any) -> Tensor:
    if isinstance(attributes, tuple):  # those in a dict, and those in slots
        attributes = {name: value for part in attributes for name, value in (part or {}).items()}
    if taken := [name for name in attributes or () if hasattr(Tensor, name)]:
        raise Refusal(f"load: the file tries to replace a tensor's own attributes {taken}.")
    vars(tensor).update(attributes or {})
    return tensor


def _rebuild_parameter(data: Tensor, requires_grad: bool, hooks: Any, attributes: Any = None) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), attributes)


def _rebuild_subclass(rebuild: Any, cls: type[Tensor], arguments: tuple[Any, ...], attributes: Any) -> Tensor:
    if rebuild not in (_rebuild_tensor, _rebuild_untyped_tensor, _rebuild_meta_tensor) or not issubclass(cls, Tensor):
        raise TypeError(f"{rebuild!r} and {cls!r} do not make a tensor")
    plain = rebuild(*arguments)
    tensor = alias(plain, into=object.__new__(cls)).requires_grad_(plain.requires_grad)
    return _with_attributes(tensor, attributes)


_REBUILDERS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _rebuild_untyped_tensor,
    "torch._utils._rebuild_meta_tensor_no_storage": _rebuild_meta_tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch._tensor._rebuild_from_type_v2": _rebuild_subclass,
}
_DATA_TYPES: dict[str, Any] = {
    "torch.Size": Size,
    "torch.device": Device,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "_codecs.encode": _codecs.encode,  # how protocol 2 writes bytes
    **{f"builtins.{kind.__name__}": kind for kind in (bytes, bytearray, complex, set, frozenset)},
}
_CONSTANTS: dict[str, Any] = {
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": Parameter,
    "torch.storage.UntypedStorage": UntypedStorage,
    **{f"torch.{name}": dtype for name, dtype in dtypes.BY_NAME.items()},
    **{f"torch{cuda}.{kind.__name__}": kind for kind in TypedStorage.by_dtype.values() for cuda in ("", ".cuda")},
}
_KNOWN = _REBUILDERS | _DATA_TYPES | _CONSTANTS
_COUNTERPARTS = {"torch.nn.modules": "fluvial.nn", "torch._C._nn": "fluvial.nn.functional", "torch": "fluvial"}


class Unpickler(pickle._Unpickler):
    """Runs whatever the file says, with fluvial in PyTorch's place. It is the Python one, whose steps can be vetted."""

    def __init__(self, file: IO[bytes], load_storage: Callable[[Any], Any], **options: Any) -> None:
        super().__init__(file, **{"encoding": "utf-8", **options})
        self.persistent_load = load_storage  # type: ignore[method-assign,assignment]

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module.replace('__builtin__', 'builtins')}.{name}"
        return _KNOWN[path] if path in _KNOWN else self._find_other(module, name, path)

    def _find_other(self, module: str, name: str, path: str) -> Any:
        if module.partition(".")[0] != "torch":
            return super().find_class(module, name)
        prefix = next(prefix for prefix in _COUNTERPARTS if module.startswith(prefix))
        parts = (_COUNTERPARTS[prefix] + (module.removeprefix(prefix) if prefix == "torch" else "")).split(".")
        for length in range(len(parts), 0, -1):  # a class is also in the package above its file
            with contextlib.suppress(AttributeError, ImportError):
                return getattr(importlib.import_module(".".join(parts[:length])), name)
        raise NotImplementedError(f"load: the file holds a {path}, which fluvial does not have.")


def _refusal(what: str) -> Exception:
    return Refusal(
        f"load: the file {what}, so opening it could run code. If you trust it, pass `weights_only=False`, or allow"
        " its classes with `fluvial.serialization.add_safe_globals`."
    )


def _is_allowed_by_user(obj: Any) -> bool:
    return any(obj is allowed for allowed in _allowed_by_user.values())


def _check_call(function: Any, arguments: Any) -> None:
    if type(arguments) is not tuple:
        raise _refusal(f"has a {type(arguments).__name__} for a tuple of arguments")
    if any(function is kind for kind in _DATA_TYPES.values()):
        # A huge size, a huge expanded tensor to iterate over, or a codec that decompresses would exhaust memory.
        plain = (str, bytes, float, list, tuple, dict, *([int] if function in (Device, complex) else []))
        is_fine = all(type(argument) in plain for argument in arguments)
        if not is_fine or (function is _codecs.encode and arguments[1:] != ("latin1",)):
            raise _refusal(f"calls {function.__name__} with unusual arguments")
    elif not any(function is known for known in _REBUILDERS.values()) and not _is_allowed_by_user(function):
        raise _refusal(f"calls {function!r}")


class CarefulUnpickler(Unpickler):
    """Calls only what makes tensors and plain data, and sets the state of nothing that kernels rely on."""

    stack: list[Any]
    dispatch = dict(Unpickler.dispatch)

    def _find_other(self, module: str, name: str, path: str) -> Any:
        if path not in _allowed_by_user:
            if "sparse" in path or "qtensor" in path or "nested" in path:
                raise NotImplementedError(f"load: the file needs {path}, but fluvial has only plain, dense tensors.")
            raise _refusal(f"names {path}")
        return _allowed_by_user[path]

    def _call(self) -> None:
        _check_call(*self.stack[-2:])
        Unpickler.dispatch[pickle.REDUCE[0]](self)

    def _create(self) -> None:
        _check_call(*self.stack[-2:])
        Unpickler.dispatch[pickle.NEWOBJ[0]](self)

    def _set_state(self) -> None:
        target, state = self.stack[-2:]
        if not (type(target) is collections.OrderedDict and type(state) is dict):  # a state dict's `_metadata`
            is_allowed = _is_allowed_by_user(type(target)) and not isinstance(target, Tensor)
            if not is_allowed:
                raise _refusal(f"sets the state of a {type(target).__name__}")
        Unpickler.dispatch[pickle.BUILD[0]](self)

    def _refuse(self) -> None:
        raise _refusal("uses a step of the pickle protocol that plain data does not need")

    dispatch |= {pickle.REDUCE[0]: _call, pickle.NEWOBJ[0]: _create, pickle.BUILD[0]: _set_state}
    dispatch |= dict.fromkeys(b"".join([pickle.INST, pickle.OBJ, pickle.NEWOBJ_EX, pickle.BYTEARRAY8]), _refuse)
    dispatch |= dict.fromkeys(b"".join([pickle.EXT1, pickle.EXT2, pickle.EXT4]), _refuse)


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
