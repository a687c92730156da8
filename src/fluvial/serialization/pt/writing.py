"""Writes what `torch.load` reads: the zip archive, or the format of PyTorch 1.5 and before."""

from __future__ import annotations

import io
import pickle
import struct
import sys
import types
import zipfile
from collections import OrderedDict
from typing import IO, Any, cast

import numpy as np

from fluvial.backends.cuda.failures import on_host
from fluvial.core.device import device as Device
from fluvial.core.host import computed
from fluvial.core.meta import Size
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.nn.parameter import Buffer, Parameter, is_lazy
from fluvial.ops import TypedStorage, is_storage
from fluvial.serialization.copying import attributes_of, by_stable_path
from fluvial.serialization.paths import stable_path
from fluvial.serialization.pt.reading import OLD_MAGIC, OLD_VERSION
from fluvial.serialization.structure import check_is_local

_ALIGNMENT = 64  # of each record, so that a mapped file can be computed on


class _Name:
    """A global of PyTorch's, which is written down without being imported."""

    def __init__(self, path: str) -> None:
        self.module, _, self.name = path.rpartition(".")

    def __call__(self) -> None:
        """`pickle` insists that what rebuilds an object can be called."""


class _Record:
    """A storage, as elements of one dtype. It becomes a file of the archive."""

    def __init__(self, key: str, dtype: dtypes.dtype, memory: np.ndarray, location: str) -> None:
        self.key, self.dtype, self.memory, self.location = key, dtype, memory, location


class _Pickler(pickle._Pickler):
    """The Python one, since the C one cannot write a name that it cannot look up."""

    def __init__(self, file: IO[bytes], protocol: int) -> None:
        super().__init__(file, protocol)
        self.records: dict[tuple[Storage, dtypes.dtype], _Record] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        name = obj if type(obj) is _Name else _name_of(obj)
        if name is None:
            super().save(obj, save_persistent_id)  # type: ignore[misc]
        else:
            self.write(pickle.GLOBAL + f"{name.module}\n{name.name}\n".encode())  # type: ignore[attr-defined]

    def persistent_id(self, obj: Any) -> Any:
        record = self._record(obj._flat) if is_storage(obj) else obj
        if type(record) is not _Record:
            return None
        kind = TypedStorage._by_dtype.get(record.dtype)
        if kind is None or not isinstance(obj, _Record | TypedStorage):
            return "storage", _Name("torch.storage.UntypedStorage"), record.key, record.location, record.memory.size
        count = record.memory.size // kind.dtype.itemsize
        return "storage", _Name(f"torch.{kind.__name__}"), record.key, record.location, count

    def _record(self, tensor: Tensor) -> _Record:
        """PyTorch's reader cannot view one storage as two dtypes, so each gets a copy."""
        storage, dtype = tensor._storage, tensor.dtype
        if (storage, dtype) not in self.records:
            memory = on_host(storage.memory[: storage.memory.size // dtype.itemsize * dtype.itemsize])
            self.records[storage, dtype] = _Record(str(len(self.records)), dtype, memory, str(tensor.device))
        return self.records[storage, dtype]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Size):
            return _Name("torch.Size"), (tuple(obj),)
        if isinstance(obj, Device):
            return _Name("torch.device"), (str(obj),)
        if type(obj).__reduce_ex__ is by_stable_path:  # here the class itself is named, so that it can be allowed
            return object.__reduce_ex__(obj, 2)
        if not isinstance(obj, Tensor) or is_lazy(obj):
            return NotImplemented
        check_is_local(obj, "the object holds a tensor that")
        kind, attributes = type(obj), attributes_of(obj)
        if kind is Parameter:
            arguments = obj.detach(), obj.requires_grad, OrderedDict(), *filter(None, [attributes])
            return _Name(f"torch._utils._rebuild_parameter{'_with_state' if attributes else ''}"), arguments
        rebuild, arguments = self._plain(obj)
        if kind is Tensor and not attributes:
            return rebuild, arguments
        return _Name("torch._tensor._rebuild_from_type_v2"), (rebuild, kind, arguments, attributes)

    def _plain(self, tensor: Tensor) -> tuple[_Name, tuple[Any, ...]]:
        if tensor.is_meta:
            arguments = tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.requires_grad
            return _Name("torch._utils._rebuild_meta_tensor_no_storage"), arguments
        plain = computed(tensor)
        view = self._record(plain), plain.storage_offset(), tuple(plain.shape), plain.stride()
        if plain.dtype in TypedStorage._by_dtype:
            return _Name("torch._utils._rebuild_tensor_v2"), (*view, tensor.requires_grad, OrderedDict())
        return _Name("torch._utils._rebuild_tensor_v3"), (*view, False, OrderedDict(), plain.dtype)


class _OldPickler(_Pickler):
    def persistent_id(self, obj: Any) -> Any:
        identifier = super().persistent_id(obj)
        return identifier and (*identifier, None)  # it is no part of a larger storage


def _name_of(obj: Any) -> _Name | None:
    """PyTorch's name for `obj`, or else its public one, which stays valid when fluvial's files move."""
    if isinstance(obj, dtypes.dtype):
        return _Name(f"torch.{obj._name}")
    if obj is Tensor or obj is Buffer:
        return _Name("torch.Tensor")
    if isinstance(obj, type | types.FunctionType) and (path := stable_path(obj)):
        return _Name(path.replace(":", "."))
    return None


def write_old(obj: Any, stream: IO[bytes], protocol: int) -> None:
    pickler = _OldPickler(pickled := io.BytesIO(), protocol)
    pickler.dump(obj)
    records = pickler.records.values()
    if untyped := [record.dtype for record in records if record.dtype not in TypedStorage._by_dtype]:
        raise NotImplementedError(f"save: the old format has no {untyped[0]}. Use the zip format.")
    system = {"protocol_version": OLD_VERSION, "little_endian": sys.byteorder == "little"}
    stream.write(b"".join(pickle.dumps(part, protocol) for part in (OLD_MAGIC, OLD_VERSION, system)))
    stream.write(pickled.getvalue() + pickle.dumps([record.key for record in records], protocol))
    for record in records:
        stream.write((record.memory.size // record.dtype.itemsize).to_bytes(8, "little"))
        stream.write(record.memory.data)


class _Onward:
    """Keeps `zipfile` from seeking back, which a gzip file refuses, and a file that is appended to ignores."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.flush = stream, getattr(stream, "flush", lambda: None)

    def write(self, content: bytes) -> int:
        self.stream.write(content)
        return len(content)


def write(obj: Any, stream: IO[bytes], protocol: int) -> None:
    pickler = _Pickler(pickled := io.BytesIO(), protocol)
    pickler.dump(obj)
    contents: dict[str, Any] = {"data.pkl": pickled.getvalue(), "byteorder": sys.byteorder.encode(), "version": b"3\n"}
    contents |= {f"data/{record.key}": record.memory.data for record in pickler.records.values()}
    with zipfile.ZipFile(cast(IO[bytes], _Onward(stream)), "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(f"archive/{name}")
            entry.file_size, entry.CRC, is_large = len(content), 0, len(content) > 2**30
            padding = -(archive.start_dir + len(entry.FileHeader(is_large)) + 4) % _ALIGNMENT
            entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=is_large) as member:
                member.write(content)
