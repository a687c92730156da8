"""A checkpoint's path or stream, the errors that name it, and safetensors files as arrays and metadata."""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeAlias

import numpy as np

from fluvial.backends.allocator import allocate
from fluvial.ir import dtypes
from fluvial.serialization import drafts

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_DTYPES = {
    "BOOL": dtypes.bool, "U8": dtypes.uint8, "U16": dtypes.uint16, "U32": dtypes.uint32, "U64": dtypes.uint64,
    "I8": dtypes.int8, "I16": dtypes.int16, "I32": dtypes.int32, "I64": dtypes.int64, "F16": dtypes.float16,
    "BF16": dtypes.bfloat16, "F32": dtypes.float32, "F64": dtypes.float64, "C64": dtypes.complex64,
}  # fmt: skip
_LENGTH_BYTES, _MOST_DIMS = 8, 64
MOST_ELEMENTS = 2**59  # so that their bytes fit in 63 bits
SIGNS_OF_BAD_STRUCTURE = ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError


def _is_path(file: File, method: str) -> bool:
    if not isinstance(file, str | os.PathLike) and not hasattr(file, method):
        raise TypeError(f"expected a path, or a binary file with `{method}`, but got {type(file).__name__}.")
    return isinstance(file, str | os.PathLike)


def name_of(file: File) -> str:
    return repr(os.fsdecode(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", file))


def damaged(file: File, reason: str) -> Exception:
    return RuntimeError(f"load: {name_of(file)} is damaged, or is not a checkpoint ({reason}).")


def too_new(file: File, version: int, known: int) -> Exception:
    return RuntimeError(
        f"load: {name_of(file)} has format version {version}, but this fluvial reads up to {known}. Upgrade fluvial."
    )


def check_version(file: File, version: str, known: int) -> None:
    if re.fullmatch("[0-9]{1,9}", version) and int(version) > known:
        raise too_new(file, int(version), known)


def check_shape(shape: Any) -> None:
    """Without elements a shape needs no bytes, so the file's size does not bound it."""
    if len(shape) > _MOST_DIMS or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("a tensor has no valid shape")
    if math.prod(filter(None, shape)) >= MOST_ELEMENTS:
        raise ValueError("a tensor's shape is too large")


def write(file: Any, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    import safetensors.numpy

    if not _is_path(file, "write") or drafts.is_special(file):
        return write_with(file, lambda stream: stream.write(safetensors.numpy.save(arrays, metadata)))
    _check_folder_of(file)
    with drafts.replacing(file) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)  # which needs no second copy in memory
        except safetensors.SafetensorError as fault:
            if code := re.search(r"os error (\d+)", str(fault)):
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
            raise OSError(f"save: cannot write {name_of(file)}: {fault}") from None


def write_with(file: Any, writer: Callable[[IO[bytes]], object]) -> None:
    if _is_path(file, "write"):
        _check_folder_of(file)
    with drafts.writing(file) if _is_path(file, "write") else contextlib.nullcontext(file) as stream:
        writer(stream)


def _check_folder_of(path: str | os.PathLike[str]) -> None:
    if os.fsdecode(path).endswith(os.sep):
        raise RuntimeError(f"save: {os.fsdecode(path)!r} names a folder. Add the name of a file.")
    if not drafts.is_special(path) and not os.path.isdir(folder := os.path.dirname(os.path.realpath(path))):
        raise RuntimeError(f"save: the folder {folder!r} does not exist. Create it first.")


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
        for _, entry in entries:
            check_shape(entry["shape"])
    except (ValueError, safetensors.SafetensorError) as fault:
        raise damaged(file, str(fault)) from None
    # The library has checked the header, but gives its metadata only for a path.
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")])
    del content
    arrays = {}
    while entries:
        name, entry = entries.pop()
        if entry["dtype"] not in _DTYPES:
            raise NotImplementedError(f"load: {name!r} has the unsupported dtype {entry['dtype']}.")
        memory = allocate(len(entry["data"]))
        memory[:] = np.frombuffer(entry["data"], np.uint8)
        if entry["dtype"] == "BOOL":
            np.minimum(memory, 1, out=memory)  # kernels count on bytes of 0 and 1
        arrays[name] = memory.view(_DTYPES[entry["dtype"]]._numpy).reshape(entry["shape"])
    return {name: arrays[name] for name in header if name in arrays}, header.get("__metadata__") or {}
