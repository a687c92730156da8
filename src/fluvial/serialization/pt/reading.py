"""Reads what `torch.save` writes: a zip archive, or before PyTorch 1.6, a run of pickles followed by the storages."""

from __future__ import annotations

import io
import mmap
import struct
import sys
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from fluvial.backends.allocator import allocate
from fluvial.core.host import share_array
from fluvial.ir import dtypes
from fluvial.ops import TypedStorage, UntypedStorage
from fluvial.serialization.pt.unpickling import Unpickler, resolve_again
from fluvial.serialization.pt.vetting import CarefulUnpickler

# Takes a storage on the CPU and the device that it was saved from, and gives it where it should be.
Placer = Callable[[UntypedStorage, str], UntypedStorage]
_ZIP_START, OLD_MAGIC = b"PK\x03\x04", 0x1950A86A20F9469CFC6C
_NEWEST_ZIP, OLD_VERSION = 10, 1001  # what PyTorch 2.13 reads
_CHUNK, _ENCRYPTED_OR_PATCHED = 1 << 24, 0x61
_METHODS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # with the best ratio that each can reach


def is_pt(start: bytes) -> bool:
    """Whether a file that starts so is a zip archive or a pickle. A safetensors file has a brace after its length."""
    return start[8:9] != b"{" and (start.startswith(_ZIP_START) or start[:1] == b"\x80")


def read(stream: IO[bytes], place: Placer, is_careful: bool, maps_file: bool, options: dict[str, Any]) -> Any:
    start = stream.tell()
    is_archive, size = stream.read(4) == _ZIP_START, stream.seek(0, io.SEEK_END) - start
    stream.seek(start)
    if maps_file and not is_archive:
        raise NotImplementedError("load: mmap=True needs the zip format of PyTorch 1.6 or later. Leave it out.")
    storages = _Archive(stream, size, place, maps_file) if is_archive else _Sequel(stream, size, place)
    return storages.load(lambda file: (CarefulUnpickler if is_careful else Unpickler)(file, storages.find, **options))


class _Storages:
    """Gives each storage that a pickle names, once."""

    is_swapped = False  # it was saved with the other order of bytes

    def __init__(self, place: Placer) -> None:
        self.place = place
        self.found: dict[str, tuple[np.ndarray, dtypes.dtype, UntypedStorage]] = {}

    def memory_for(self, key: str, nbytes: int, dtype: dtypes.dtype) -> np.ndarray:
        raise NotImplementedError

    def find(self, identifier: Any) -> Any:
        if type(identifier) is not tuple:
            raise ValueError(f"a {type(identifier).__name__} does not name a storage")
        tag, kind, key, location, count, *part = identifier
        if not all(isinstance(text, str) for text in (tag, key, location)):
            raise ValueError("a storage's tag, key and device must be strings")
        if tag != "storage" or not issubclass(kind, TypedStorage | UntypedStorage) or any(part):
            raise ValueError(f"{key!r} does not name a whole storage")
        dtype = getattr(kind, "dtype", dtypes.uint8)
        if key not in self.found:
            if type(count) is not int or count < 0:
                raise ValueError(f"storage {key} has no valid size")
            memory = self.memory_for(key, count * dtype.itemsize, dtype)
            self.found[key] = memory, dtype, self.place(UntypedStorage._on(share_array(memory)), location)
        storage = self.found[key][2]
        return storage if kind is UntypedStorage else kind(wrap_storage=storage)

    def normalize(self, memory: np.ndarray, dtype: dtypes.dtype) -> None:
        if self.is_swapped:
            memory.view(f"u{dtypes.real_part(dtype).itemsize}").byteswap(inplace=True)
        if dtype is dtypes.bool:
            np.minimum(memory, 1, out=memory)  # kernels count on bytes of 0 and 1


def _check_version(version: Any, known: int) -> None:
    if type(version) is not int or not 0 < version < 2**31:
        raise ValueError("it has no valid version")
    if version > known:
        raise NotImplementedError(f"load: it has version {version}, but this fluvial reads {known}. Upgrade fluvial.")


def _fill(memory: np.ndarray, stream: IO[bytes]) -> None:
    for start in range(0, memory.size, _CHUNK):
        part = memory[start : start + _CHUNK]
        if stream.readinto(part.data) != part.size:  # type: ignore[attr-defined]
            raise EOFError("a storage is cut short")


class _Archive(_Storages):
    def __init__(self, stream: IO[bytes], size: int, place: Placer, maps_file: bool) -> None:
        super().__init__(place)
        try:
            self.archive = zipfile.ZipFile(stream)
        except NotImplementedError as fault:  # a version of zip that nothing writes
            raise ValueError(fault) from None
        entries = self.archive.infolist()
        self.entries = {entry.filename.partition("/")[2]: entry for entry in entries}
        if "constants.pkl" in self.entries:
            raise NotImplementedError("load: the file is a TorchScript archive. Save the `state_dict()` instead.")
        if any(entry.compress_type not in _METHODS or entry.flag_bits & _ENCRYPTED_OR_PATCHED for entry in entries):
            raise ValueError("a record is encrypted, or compressed by an unusual method")
        if sum(max(entry.compress_size, entry.file_size // _METHODS[entry.compress_type]) for entry in entries) > size:
            raise ValueError("its records claim more bytes than it holds")
        self.mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY) if maps_file else None
        if not any(entry.CRC for entry in entries):  # PyTorch can be told to leave the checksums out
            for entry in entries:
                del entry.CRC
        for name in self.entries.keys() & {"version", ".data/version"}:
            _check_version(int(self.archive.read(self.entries[name])), _NEWEST_ZIP)
        order = self.archive.read(self.entries["byteorder"]).decode() if "byteorder" in self.entries else "little"
        self.is_swapped = order != sys.byteorder

    def load(self, unpickler: Callable[[IO[bytes]], Unpickler]) -> Any:
        return unpickler(io.BytesIO(self.archive.read(self.entries["data.pkl"]))).load()

    def memory_for(self, key: str, nbytes: int, dtype: dtypes.dtype) -> np.ndarray:
        entry = self.entries[f"data/{key}"]
        if entry.file_size != nbytes:
            raise ValueError(f"storage {key} should have {nbytes} bytes, but has {entry.file_size}")
        if self.mapped is not None and not entry.compress_type:
            # The record's header has 30 bytes, which end with the lengths of its name and its padding.
            start = entry.header_offset + 30 + sum(struct.unpack_from("<HH", self.mapped, entry.header_offset + 26))
            memory = np.frombuffer(self.mapped, np.uint8, nbytes, start)
        else:
            with self.archive.open(entry) as member:
                _fill(memory := allocate(nbytes), member)
        self.normalize(memory, dtype)
        return memory


class _Sequel(_Storages):
    """The old format, whose storages are filled in after the object has been built on them."""

    def __init__(self, stream: IO[bytes], size: int, place: Placer) -> None:
        super().__init__(place)
        # A false length in a pickle would make a real file's `read` allocate that much.
        self.source, self.content, self.unclaimed = stream, io.BytesIO(stream.read()), size

    def memory_for(self, key: str, nbytes: int, dtype: dtypes.dtype) -> np.ndarray:
        self.unclaimed -= nbytes
        if self.unclaimed < 0:
            raise ValueError("its storages claim more bytes than it holds")
        return np.zeros(nbytes, np.uint8)

    def load(self, unpickler: Callable[[IO[bytes]], Unpickler]) -> Any:
        content = self.content
        if unpickler(content).load() != OLD_MAGIC:
            raise ValueError("it is a plain pickle, which `pickle.load` opens")
        _check_version(unpickler(content).load(), OLD_VERSION)
        _, obj, keys = (unpickler(content).load() for _ in range(3))  # first the system's sizes
        if type(keys) is not list or set(map(type, keys)) - {str} or sorted(keys) != sorted(self.found):
            raise ValueError("it lists other storages than it uses")
        self.is_swapped = sys.byteorder != "little"
        for key in keys:
            memory, dtype, placed = self.found[key]
            if int.from_bytes(content.read(8), "little") * dtype.itemsize != memory.size:
                raise ValueError(f"storage {key} has the wrong size")
            _fill(memory, content)
            self.normalize(memory, dtype)
            if placed.device.type == "cuda":
                placed.copy_(UntypedStorage._on(share_array(memory)))
            resolve_again(placed)
        self.source.seek(content.tell() - len(content.getbuffer()), io.SEEK_CUR)  # another object may follow
        return obj
