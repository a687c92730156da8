"""fluvial's own checkpoints: safetensors files that also describe the object, and carry a checksum."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.serialization import files
from fluvial.serialization.structure import Decoder, Encoder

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
    metadata = {
        "format": "pt",  # Hugging Face's loaders ask whose conventions the weights follow
        "fluvial.version": str(VERSION),
        "fluvial.structure": structure,
        "fluvial.crc32": _checksum(structure, encoder.arrays),
    }
    files.write(f, encoder.arrays, metadata)


def read(f: IO[bytes], place: Callable[[Tensor], Tensor]) -> Any:
    arrays, metadata = files.read(f)
    decoder = Decoder(arrays, place)
    if not any(key.startswith("fluvial.") for key in metadata):
        return {name: decoder.tensor(name) for name in arrays}
    version, structure = metadata.get("fluvial.version", ""), metadata.get("fluvial.structure", "")
    if version.isdecimal() and int(version) > VERSION:
        raise RuntimeError(
            f"load: {files.name_of(f)} has format version {version}, but this fluvial reads up to {VERSION}."
            " Upgrade fluvial."
        )
    if version != str(VERSION) or metadata.get("fluvial.crc32") != _checksum(structure, arrays):
        raise files.damaged(f, "its contents do not match their checksum")
    try:
        return decoder.decode(json.loads(structure))
    except NotImplementedError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as fault:
        raise files.damaged(f, f"its structure is invalid: {fault!r}") from None
