"""`save` and `load`."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from fluvial.core.device import device as Device
from fluvial.core.device import usable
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


def save(obj: Any, f: str | os.PathLike[str] | IO[bytes]) -> None:
    """Write tensors, numbers, strings and None, nested in dicts, lists and tuples, as a safetensors file.

    A path gets either the whole new checkpoint, or keeps what it had.

    >>> import io
    >>> save({"epoch": 3, "weights": [flow.ones(2)]}, file := io.BytesIO())
    >>> load(io.BytesIO(file.getvalue()))
    {'epoch': 3, 'weights': [tensor([1., 1.])]}
    """
    encoder = Encoder()
    structure = json.dumps(encoder.encode(obj), separators=(",", ":"), allow_nan=False)
    metadata = {
        "format": "pt",  # Hugging Face's loaders ask whose conventions the weights follow
        "fluvial.version": str(VERSION),
        "fluvial.structure": structure,
        "fluvial.crc32": _checksum(structure, encoder.arrays),
    }
    files.write(f, encoder.arrays, metadata)


def load(
    f: str | os.PathLike[str] | IO[bytes], map_location: str | Device | None = None, *, weights_only: bool = True
) -> Any:
    """Read what `save` wrote, or any safetensors file as a dict of tensors, onto the device `map_location`.

    It never runs code from the file, so `weights_only` always holds.

    >>> import io
    >>> save(flow.ones(2), file := io.BytesIO())
    >>> load(io.BytesIO(file.getvalue()), map_location="meta")
    tensor(..., device='meta', size=(2,))
    """
    if not isinstance(map_location, str | Device | None):
        raise NotImplementedError(f"load: map_location must be a device or None, but got {map_location!r}.")
    device = usable(map_location)
    arrays, metadata = files.read(f)
    decoder = Decoder(arrays, device)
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
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as fault:
        raise files.damaged(f, f"its structure is invalid: {fault!r}") from None
