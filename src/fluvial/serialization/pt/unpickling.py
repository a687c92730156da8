"""Opens PyTorch's pickles, with fluvial's tensors and classes in place of its own."""

from __future__ import annotations

import _codecs
import collections
import contextlib
import importlib
import pickle
from collections.abc import Callable
from typing import IO, Any
from weakref import WeakKeyDictionary

from fluvial.core.device import META
from fluvial.core.device import device as Device
from fluvial.core.meta import Size
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor, alias
from fluvial.ir import dtypes
from fluvial.nn.parameter import Parameter
from fluvial.ops import TypedStorage, UntypedStorage, empty, empty_strided
from fluvial.serialization.files import MOST_ELEMENTS

_copies: WeakKeyDictionary[Storage, dict[tuple[dtypes.dtype, bool, bool], Tensor]] = WeakKeyDictionary()


class Refusal(pickle.UnpicklingError):
    """The file may be whole, but it is not safe to open."""


def _check_sizes(*sequences: Any) -> None:
    """A file could put a huge expanded tensor in their place."""
    if not all(isinstance(sizes, tuple | list) and set(map(type, sizes)) <= {int} for sizes in sequences):
        raise TypeError("a tensor's sizes and strides must be integers")
    if not all(0 <= number < MOST_ELEMENTS for sizes in sequences for number in sizes):
        raise ValueError("a tensor has a size, a stride or an offset that is negative, or too large")


def _applied(storage: UntypedStorage, dtype: dtypes.dtype, conj: bool, neg: bool) -> Tensor:
    values = empty(0, dtype=dtype, device=storage.device).set_(storage)
    values = values.conj() if conj else values
    return -values if neg else values


def _resolved(storage: TypedStorage, conj: bool, neg: bool) -> TypedStorage:
    """PyTorch conjugates and negates lazily. A storage is copied once for that, however many tensors view it."""
    copies, key = _copies.setdefault(storage._flat._storage, {}), (storage.dtype, conj, neg)
    if key not in copies:
        copies[key] = _applied(storage.untyped(), *key).clone()
    return TypedStorage(wrap_storage=copies[key].untyped_storage(), dtype=storage.dtype)


def resolve_again(storage: UntypedStorage) -> None:
    """For the old format, whose storages get their values last."""
    for key, copy in _copies.get(storage._flat._storage, {}).items():
        copy.copy_(_applied(storage, *key))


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
    _check_sizes([offset], shape, strides)
    if metadata:
        storage = _resolved(storage, bool(metadata.get("conj")), bool(metadata.get("neg")))
    tensor = empty(0, dtype=storage.dtype, device=storage.device).set_(storage, offset, shape, strides)
    return tensor.requires_grad_(bool(requires_grad))


def _rebuild_untyped_tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    requires_grad, hooks, dtype, *metadata = rest
    typed = TypedStorage(wrap_storage=storage.untyped(), dtype=dtype)
    return _rebuild_tensor(typed, offset, shape, strides, requires_grad, hooks, *metadata)


def _rebuild_meta_tensor(dtype: dtypes.dtype, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    _check_sizes(shape, strides)
    if not isinstance(dtype, dtypes.dtype):
        raise TypeError(f"a tensor has a {type(dtype).__name__} for a dtype")
    return empty_strided(shape, strides, dtype=dtype, device=META, requires_grad=bool(requires_grad))


def _with_attributes(tensor: Tensor, attributes: Any) -> Tensor:
    if isinstance(attributes, tuple):  # those in a dict, and those in slots
        attributes = {name: value for part in attributes for name, value in (part or {}).items()}
    if taken := [name for name, _ in (attributes or {}).items() if hasattr(Tensor, name)]:
        raise Refusal(f"load: the file tries to replace a tensor's own attributes {taken}.")
    vars(tensor).update(attributes or {})
    return tensor


def _rebuild_parameter(data: Tensor, requires_grad: bool, hooks: Any, attributes: Any = None) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), attributes)


def _rebuild_subclass(rebuild: Any, cls: type[Tensor], arguments: tuple[Any, ...], attributes: Any) -> Tensor:
    makers = _rebuild_tensor, _rebuild_untyped_tensor, _rebuild_meta_tensor
    if not any(rebuild is maker for maker in makers) or not issubclass(cls, Tensor) or type(arguments) is not tuple:
        raise TypeError("the recipe for a subclass of Tensor is invalid")
    plain = rebuild(*arguments)
    tensor = alias(plain, into=object.__new__(cls)).requires_grad_(plain.requires_grad)
    return _with_attributes(tensor, attributes)


REBUILDERS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _rebuild_untyped_tensor,
    "torch._utils._rebuild_meta_tensor_no_storage": _rebuild_meta_tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch._tensor._rebuild_from_type_v2": _rebuild_subclass,
}
DATA_TYPES: dict[str, Any] = {
    "torch.Size": Size,
    "torch.device": Device,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "_codecs.encode": _codecs.encode,  # how protocol 2 writes bytes
    **{f"builtins.{kind.__name__}": kind for kind in (bytes, bytearray, complex, dict, set, frozenset)},
}
_CONSTANTS: dict[str, Any] = {
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": Parameter,
    "torch.storage.UntypedStorage": UntypedStorage,
    **{f"torch.{name}": dtype for name, dtype in dtypes.BY_NAME.items()},
    **{f"torch{cuda}.{kind.__name__}": kind for kind in TypedStorage._by_dtype.values() for cuda in ("", ".cuda")},
}
_KNOWN = REBUILDERS | DATA_TYPES | _CONSTANTS
_COUNTERPARTS = {"torch.nn.modules": "fluvial.nn", "torch._C._nn": "fluvial.nn.functional", "torch": "fluvial"}
_RENAMED = {"NonDynamicallyQuantizableLinear": "Linear"}


def counterpart(module: str, name: str) -> Any:
    """What fluvial has for that name of PyTorch's, or of its own. None if it has nothing."""
    if module.partition(".")[0] == "torch":
        prefix = next(prefix for prefix in _COUNTERPARTS if module.startswith(prefix))
        module = _COUNTERPARTS[prefix] + (module.removeprefix(prefix) if prefix == "torch" else "")
    parts = module.split(".")
    if parts[0] != "fluvial" or "__main__" in parts:
        return None
    for length in range(len(parts), 0, -1):  # a class is also in the package above its file
        with contextlib.suppress(AttributeError, ImportError):
            return getattr(importlib.import_module(".".join(parts[:length])), _RENAMED.get(name, name))
    return None


class Unpickler(pickle._Unpickler):
    """Runs whatever the file says, with fluvial in PyTorch's place. It is the Python one, whose steps can be vetted."""

    def __init__(self, file: IO[bytes], load_storage: Callable[[Any], Any], **options: Any) -> None:
        super().__init__(file, **{"encoding": "utf-8", **options})
        self.file = file
        self.persistent_load = load_storage  # type: ignore[method-assign,assignment]

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module.replace('__builtin__', 'builtins')}.{name}"
        return _KNOWN[path] if path in _KNOWN else self._find_other(module, name, path)

    def _find_other(self, module: str, name: str, path: str) -> Any:
        if module.partition(".")[0] != "torch":
            return super().find_class(module, name)
        if (found := counterpart(module, name)) is not None:
            return found
        raise NotImplementedError(f"load: the file holds a {path}, which fluvial does not have.")
