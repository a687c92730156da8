"""`save` and `load`, which choose between the formats."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

from fluvial.backends.allocator import OutOfMemoryError
from fluvial.backends.cuda.runtime import device_count
from fluvial.core.device import device as Device
from fluvial.core.tensor import Tensor
from fluvial.distributed.placements import placement as Placement
from fluvial.ops import UntypedStorage, empty, is_storage
from fluvial.serialization import files, native, pt
from fluvial.serialization.pt.reading import Placer
from fluvial.serialization.pt.unpickling import Refusal
from fluvial.serialization.structure import is_plain_data

MapLocation: TypeAlias = str | Device | Mapping[str, str] | Callable[[Any, str], Any] | None
_PYTORCH_SUFFIXES = ".pt", ".pth", ".bin", ".ckpt", ".tar"
_ONEFLOW_MARKS = "pickled_data", "snapshot_done", "model.mlir"
# A pickled dict with this first key, in any protocol from 2 on.
_ONEFLOW_START = re.compile(rb"\x80.(\x95.{8})?\}(\x94|q\0)\((\x8c\x10|X\x10\0\0\0)protocol_version", re.DOTALL)
_START_BYTES = 40
_NO_MMAP = "load: mmap=True is for PyTorch's files only. Leave it out."
_SIGNS_OF_DAMAGE = (
    *files.SIGNS_OF_BAD_STRUCTURE,
    *(EOFError, OSError, pickle.UnpicklingError, struct.error, zipfile.BadZipFile, zlib.error),
)


def _check_pickle_module(pickle_module: Any, caller: str) -> None:
    if pickle_module not in (None, pickle):
        raise NotImplementedError(f"{caller}: only Python's own pickle is supported, but got {pickle_module!r}.")


def save(
    obj: Any,
    f: files.File,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    *,
    format: Literal["pt", "safetensors"] | None = None,
    global_dst_rank: int | None = None,
) -> None:
    """Write `obj` to a path or a binary file. A path gets either the whole new checkpoint, or keeps what it had.

    A name such as *.pt or *.pth gets PyTorch's format, and *.safetensors gets that. With any other name it is
    safetensors if that keeps all of the object: tensors, numbers, strings and None, in dicts, lists and tuples.

    Global tensors need `global_dst_rank`. Every rank then calls this, and that one gathers them and writes.

    >>> save({"epoch": 3, "weights": [flow.ones(2)]}, file := io.BytesIO())
    >>> load(io.BytesIO(file.getvalue()))
    {'epoch': 3, 'weights': [tensor([1., 1.])]}
    """
    if global_dst_rank is not None:
        from fluvial.serialization.gathered import save_on

        options = pickle_module, pickle_protocol, _use_new_zipfile_serialization
        return save_on(global_dst_rank, obj, lambda whole: save(whole, f, *options, format=format))
    _check_pickle_module(pickle_module, "save")
    if format not in ("pt", "safetensors", None):
        raise ValueError(f"save: format must be 'pt', 'safetensors' or None, but got {format!r}.")
    name = str(os.fspath(f) if isinstance(f, os.PathLike) else getattr(f, "name", f)).lower()
    is_safetensors = format == "safetensors" or (format is None and name.endswith(".safetensors"))
    if not _use_new_zipfile_serialization:
        if is_safetensors:
            raise ValueError("save: a safetensors file has no older format. Leave _use_new_zipfile_serialization out.")
        return files.write_with(f, lambda stream: pt.write_old(obj, stream, pickle_protocol))
    if is_safetensors or (format is None and not name.endswith(_PYTORCH_SUFFIXES) and is_plain_data(obj)):
        return native.write(obj, f)
    files.write_with(f, lambda stream: pt.write(obj, stream, pickle_protocol))


def _placed(map_location: MapLocation, storage: UntypedStorage, location: str) -> UntypedStorage:
    if callable(map_location):
        if is_storage(chosen := map_location(storage, location)):
            return chosen.untyped()
    elif map_location is not None:
        location = str(map_location.get(location, location) if isinstance(map_location, Mapping) else map_location)
    kind = location.partition(":")[0]
    if kind == "cuda" and device_count():
        return storage.to(device=location)
    if kind not in ("cpu", "meta"):
        raise NotImplementedError(f"load: a tensor belongs on {location!r}, which is missing. Pass map_location='cpu'.")
    return storage if kind == "cpu" else UntypedStorage(len(storage), device=kind)


def load(
    f: files.File,
    map_location: MapLocation | Placement = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = True,
    mmap: bool | None = None,
    global_src_rank: int | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save`, `parallel.save`, `torch.save` or `oneflow.save` wrote, or any safetensors file as a dict.

    It runs no code from the file, unless `weights_only` is False. `map_location` is a device, a dict from the saved
    devices to others, or a function of a storage and its saved device. `mmap` maps a file of PyTorch's into memory.

    With `global_src_rank`, every rank calls this, and that one reads. Tensors are then global, on that rank alone.
    A placement for `map_location` makes them broadcast on that.

    >>> save(flow.ones(2), file := io.BytesIO())
    >>> load(io.BytesIO(file.getvalue()), map_location="meta")
    tensor(..., device='meta', size=(2,))
    """
    if global_src_rank is not None or isinstance(map_location, Placement):
        from fluvial.serialization.gathered import broadcast_on, load_on

        where, device = (map_location, "cpu") if isinstance(map_location, Placement) else (None, map_location)
        options: dict[str, Any] = {"weights_only": weights_only, "mmap": mmap, **pickle_load_args}
        read = functools.partial(load, f, device, pickle_module, **options)
        return (
            broadcast_on(where, read()) if where and global_src_rank is None else load_on(global_src_rank, read, where)
        )
    _check_pickle_module(pickle_module, "load")
    if not isinstance(map_location, str | Device | Mapping | None) and not callable(map_location):
        raise TypeError(f"load: map_location must be a device, a dict or a function, but got {map_location!r}.")
    if mmap and not isinstance(f, str | os.PathLike):
        raise ValueError(f"load: mmap=True needs a path, but got {type(f).__name__}.")
    if unknown := pickle_load_args.keys() - {"encoding", "errors", "fix_imports"}:
        raise TypeError(f"load: got an unexpected keyword argument {unknown.pop()!r}.")
    with _naming(f), Device("cpu"):
        return _read(
            f, functools.partial(_placed, map_location), weights_only is not False, bool(mmap), pickle_load_args
        )


@contextlib.contextmanager
def _naming(f: files.File) -> Iterator[None]:
    """A refusal comes from deep inside a reader, which does not know the file's name."""
    try:
        yield
    except (NotImplementedError, Refusal) as fault:
        if (message := str(fault)).startswith("load: "):
            fault.args = (f"load: cannot open {files.name_of(f)}: {message.removeprefix('load: ')}",)
        raise


def _read(f: files.File, place: Placer, is_careful: bool, mmap: bool, options: dict[str, Any]) -> Any:
    def place_tensor(tensor: Tensor, location: str = "cpu") -> Tensor:
        storage = place(tensor.untyped_storage(), location)
        return empty(0, dtype=tensor.dtype, device=storage.device).set_(storage, 0, tensor.shape)

    if isinstance(f, str | os.PathLike) and os.path.isdir(f):
        from fluvial.serialization.sharded.index import INDEX
        from fluvial.serialization.sharded.reading import Reader

        if mmap:
            raise NotImplementedError(_NO_MMAP)
        if INDEX not in (names := os.listdir(os.fsdecode(f))) and any(mark in names for mark in _ONEFLOW_MARKS):
            from fluvial.serialization.oneflow.reading import read_folder

            return read_folder(os.fsdecode(f), place_tensor, is_careful, options)
        with Reader(f) as reader:
            return reader.contents(lambda name: place_tensor(reader.tensor(name)))
    with files.opened(f) as stream:
        start = stream.read(_START_BYTES)
        stream.seek(-len(start), io.SEEK_CUR)
        if mmap and (_ONEFLOW_START.match(start) or not pt.is_pt(start)):
            raise NotImplementedError(_NO_MMAP)
        if _ONEFLOW_START.match(start):
            from fluvial.serialization.oneflow.reading import read_pickle

            return read_pickle(stream, place_tensor, is_careful, options)
        if not pt.is_pt(start):
            return native.read(stream, place_tensor)
        try:
            return pt.read(stream, place, is_careful, mmap, options)
        except (NotImplementedError, OutOfMemoryError, Refusal):
            raise
        except _SIGNS_OF_DAMAGE as fault:
            if not is_careful and isinstance(fault, AttributeError):  # a class has moved, or changed
                raise
            raise files.damaged(f, f"{type(fault).__name__}: {fault}") from fault
