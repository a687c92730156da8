"""fluvial's own checkpoints: safetensors files that also describe the object, and carry a checksum."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from fluvial.core.host import read as read_array
from fluvial.core.host import share_array
from fluvial.core.tensor import Tensor
from fluvial.serialization import files
from fluvial.serialization.structure import Decoder, Encoder, check_is_local, storable

VERSION = 1


def _checksum(structure: str, arrays: Mapping[str, np.ndarray]) -> str:
    crc = zlib.crc32(structure.encode())
    for name in sorted(arrays):
        array = arrays[name]
        crc = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def write(obj: Any, f: files.File) -> None:
    encoder = Encoder()
    structure = json.dumps(encoder.encode(obj), separators=(",", ":"), allow_nan=False)
    for name, tensor in encoder.tensors.items():
        check_is_local(tensor, name)
    arrays = {name: storable(read_array(tensor)) for name, tensor in encoder.tensors.items()}
    metadata = {
        "format": "pt",  # Hugging Face's loaders ask whose conventions the weights follow
        "fluvial.version": str(VERSION),
        "fluvial.structure": structure,
        "fluvial.crc32": _checksum(structure, arrays),
    }
    files.write(f, arrays, metadata)


class _ArrayDecoder(Decoder):
    def __init__(self, arrays: dict[str, np.ndarray], place: Callable[[Tensor], Tensor]) -> None:
        super().__init__({})
        self._arrays, self._place = arrays, place

    def _stored(self, name: str, complex128: bool) -> Tensor:
        if name not in self._data:
            array = self._arrays[name]
            self._data[name] = self._place(share_array(array.view(np.complex128).squeeze(-1) if complex128 else array))
        return self._data[name]


def read(f: IO[bytes], place: Callable[[Tensor], Tensor]) -> Any:
    arrays, metadata = files.read(f)
    decoder = _ArrayDecoder(arrays, place)
    if not any(key.startswith("fluvial.") for key in metadata):
        return {name: decoder.tensor(name) for name in arrays}
    if "fluvial.sharded.version" in metadata:
        raise RuntimeError(f"load: {files.name_of(f)} is the index of a sharded checkpoint. Pass its folder.")
    version, structure = metadata.get("fluvial.version", ""), metadata.get("fluvial.structure", "")
    files.check_version(f, version, VERSION)
    if version != str(VERSION) or metadata.get("fluvial.crc32") != _checksum(structure, arrays):
        raise files.damaged(f, "its contents do not match their checksum")
    try:
        return decoder.decode(json.loads(structure))
    except NotImplementedError:
        raise
    except files.SIGNS_OF_BAD_STRUCTURE as fault:
        raise files.damaged(f, f"its structure is invalid: {fault!r}") from None
