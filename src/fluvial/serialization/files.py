"""Files that are written whole or not at all, and safetensors files as arrays and metadata."""

from __future__ import annotations

import contextlib
import io
import json
import os
import uuid
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeAlias

import numpy as np

from fluvial.backends.allocator import allocate
from fluvial.ir import dtypes

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_DTYPES = {
    "BOOL": dtypes.bool, "U8": dtypes.uint8, "U16": dtypes.uint16, "U32": dtypes.uint32, "U64": dtypes.uint64,
    "I8": dtypes.int8, "I16": dtypes.int16, "I32": dtypes.int32, "I64": dtypes.int64, "F16": dtypes.float16,
    "BF16": dtypes.bfloat16, "F32": dtypes.float32, "F64": dtypes.float64, "C64": dtypes.complex64,
}  # fmt: skip
_LENGTH_BYTES = 8
SIGNS_OF_BAD_STRUCTURE = AttributeError, LookupError, RuntimeError, TypeError, ValueError


def _is_path(file: File, method: str) -> bool:
    if not isinstance(file, str | os.PathLike) and not hasattr(file, method):
        raise TypeError(f"expected a path, or a binary file with `{method}`, but got {type(file).__name__}.")
    return isinstance(file, str | os.PathLike)


def name_of(file: File) -> str:
    return repr(os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", file))


def damaged(file: File, reason: str) -> Exception:
    return RuntimeError(f"load: {name_of(file)} is damaged, or is not a checkpoint ({reason}).")


def too_new(file: File, version: str, known: int) -> Exception:
    return RuntimeError(
        f"load: {name_of(file)} has format version {version}, but this fluvial reads up to {known}. Upgrade fluvial."
    )


def write(file: Any, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    import safetensors.numpy

    if not _is_replaceable(file):
        return write_with(file, lambda stream: stream.write(safetensors.numpy.save(arrays, metadata)))
    with _replacing(os.path.realpath(file)) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)  # which needs no second copy in memory
        except safetensors.SafetensorError as fault:
            raise OSError(f"save: cannot write {name_of(file)}: {fault}") from None


def write_with(file: Any, writer: Callable[[IO[bytes]], object]) -> None:
    with contextlib.ExitStack() as stack:
        if _is_replaceable(file):
            file = stack.enter_context(_replacing(os.path.realpath(file)))
        writer(stack.enter_context(open(file, "wb")) if _is_path(file, "write") else file)


def _is_replaceable(file: Any) -> bool:
    """A pipe or a device is not."""
    return _is_path(file, "write") and (os.path.isfile(file) or not os.path.exists(file))


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[str]:
    """A new file that takes `path`'s place, with its permissions, once it is whole and on the disk."""
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        raise RuntimeError(f"save: the folder {folder!r} does not exist. Create it first.")
    draft = os.path.join(folder, f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb"):
            mode = os.stat(path if os.path.exists(path) else draft).st_mode
        yield draft
        _flush(draft)
        os.chmod(draft, mode & 0o777)
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise
    flush_folder(folder)


def flush_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot flush a folder
        _flush(folder)


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def opened(file: Any) -> Iterator[IO[bytes]]:
    """A stream that can seek."""
    with open(file, "rb") if _is_path(file, "read") else contextlib.nullcontext(file) as stream:
        yield stream if hasattr(stream, "seekable") and stream.seekable() else io.BytesIO(stream.read())


def read(file: IO[bytes]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Each array gets aligned memory of its own, so that the file may change or vanish afterwards."""
    import safetensors

    content = file.read()
    try:
        entries = safetensors.deserialize(content)
    except safetensors.SafetensorError as fault:
        raise damaged(file, str(fault)) from None
    # The library has checked the header, but gives its metadata only for a path.
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")])
    del content
    arrays = {}
    while entries:
        name, entry = entries.pop()
        if entry["dtype"] not in _DTYPES:
            raise NotImplementedError(f"load: {name!r} in {name_of(file)} has the unsupported dtype {entry['dtype']}.")
        memory = allocate(len(entry["data"]))
        memory[:] = np.frombuffer(entry["data"], np.uint8)
        if entry["dtype"] == "BOOL":
            np.minimum(memory, 1, out=memory)  # kernels count on bytes of 0 and 1
        arrays[name] = memory.view(_DTYPES[entry["dtype"]]._numpy).reshape(entry["shape"])
    return {name: arrays[name] for name in header if name in arrays}, header.get("__metadata__") or {}
