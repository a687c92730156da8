"""Reads each of the three layouts."""

from __future__ import annotations

import functools
import os
import pickle
import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from fluvial.core.host import share_array
from fluvial.core.tensor import Tensor
from fluvial.serialization import files
from fluvial.serialization.oneflow.folders import Folder
from fluvial.serialization.oneflow.unpickling import TrustingUnpickler, VettingUnpickler
from fluvial.serialization.pt.unpickling import Refusal

Placer = Callable[[Tensor, str], Tensor]
_VERSION = 1
_SIGNS_OF_DAMAGE = *files.SIGNS_OF_BAD_STRUCTURE, EOFError, pickle.UnpicklingError, struct.error


def _tensor(place: Placer, array: np.ndarray, location: str) -> Tensor:
    if array.dtype == np.bool_:
        np.minimum(array.view(np.uint8), 1, out=array.view(np.uint8))  # kernels count on bytes of 0 and 1
    return place(share_array(array), location)


def read_pickle(
    stream: IO[bytes], place: Placer, is_careful: bool, options: dict[str, Any], folder: Folder | None = None
) -> Any:
    kind = VettingUnpickler if is_careful else TrustingUnpickler
    unpickler = kind(stream, folder, functools.partial(_tensor, place), **options)
    try:
        content = unpickler.load()
        if type(content) is not dict or type(version := content["protocol_version"]) is not int:
            raise ValueError("it has no protocol_version")
        if version <= _VERSION:
            return content["data"]
    except (NotImplementedError, Refusal):
        raise
    except _SIGNS_OF_DAMAGE as fault:
        raise files.damaged(stream, f"{type(fault).__name__} before offset {stream.tell()}: {fault}") from fault
    raise files.too_new(stream, min(version, 2**63), _VERSION)


def read_folder(path: str, place: Placer, is_careful: bool, options: dict[str, Any]) -> Any:
    folder, names = Folder(path), sorted(os.listdir(path))
    if "pickled_data" not in names and "snapshot_done" not in names:
        raise NotImplementedError("load: it is an exported OneFlow graph. Save the `state_dict()` instead.")
    try:
        if "pickled_data" not in names:
            keys = [name for name in names if os.path.isdir(os.path.join(path, name))]
            return {key: _tensor(place, folder.array(key), "cpu") for key in keys}
        stream = folder.open("pickled_data")
    except ValueError as fault:
        raise files.damaged(path, str(fault)) from None
    with stream:
        return read_pickle(stream, place, is_careful, options, folder)
