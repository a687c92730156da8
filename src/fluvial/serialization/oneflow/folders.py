"""The files in a checkpoint's folder. A tensor is a subfolder, with its bytes in `out` and its type in `meta`."""

from __future__ import annotations

import math
import os
import re
from typing import IO

import numpy as np

from fluvial.ir import dtypes

_TYPES = {
    ("kChar", 1): dtypes.int8, ("kFloat", 2): dtypes.float32, ("kDouble", 3): dtypes.float64,
    ("kInt8", 4): dtypes.int8, ("kInt32", 5): dtypes.int32, ("kInt64", 6): dtypes.int64, ("kUInt8", 7): dtypes.uint8,
    ("kFloat16", 9): dtypes.float16, ("kBFloat16", 11): dtypes.bfloat16, ("kBool", 12): dtypes.bool,
    ("kInt16", 17): dtypes.int16, ("kComplex64", 20): dtypes.complex64, ("kComplex128", 21): dtypes.complex128,
}  # fmt: skip
_META = re.compile(rb"\s*shape\s*\{((?:\s*dim:\s*\d+)*)\s*\}\s*data_type:\s*(\w+)\s*")
_LONGEST_META, _MOST_READS = 4096, 16


def dtype_for(name_or_number: str | int) -> dtypes.dtype:
    for spellings, dtype in _TYPES.items():
        if name_or_number in spellings:
            return dtype
    raise ValueError(f"{name_or_number} is not a type of tensor")


class Folder:
    def __init__(self, path: str) -> None:
        self.root, self.reads = os.path.realpath(path), dict[str, int]()

    def open(self, *names: str) -> IO[bytes]:
        path, name = os.path.realpath(os.path.join(self.root, *names)), "/".join(names)
        if os.path.commonpath([path, self.root]) != self.root:
            raise ValueError(f"{name!r} leads out of the folder")
        if not os.path.isfile(path):  # opening a pipe would wait for ever
            raise ValueError(f"{name!r} is missing, or is not a regular file")
        self.reads[path] = self.reads.get(path, 0) + 1
        if self.reads[path] > _MOST_READS:  # a few bytes of pickle could ask for a large tensor again and again
            raise ValueError(f"{name!r} is used by more than {_MOST_READS} tensors")
        return open(path, "rb")

    def array(self, name: str) -> np.ndarray:
        with self.open(name, "meta") as file:
            meta = _META.fullmatch(file.read(_LONGEST_META))
        if meta is None:
            raise ValueError(f"{name}/meta is not a shape and a data_type")
        shape, dtype = [int(size) for size in re.findall(rb"\d+", meta[1])], dtype_for(meta[2].decode())
        with self.open(name, "out") as file:
            size, count = os.fstat(file.fileno()).st_size, math.prod(shape)
            # OneFlow 0.9 writes float32 under the name of bfloat16.
            stored = dtypes.float32 if dtype is dtypes.bfloat16 and size == 4 * count else dtype
            if size != count * stored.itemsize:
                raise ValueError(f"{name}/out has {size} bytes, but its shape {shape} needs {count * stored.itemsize}")
            return np.fromfile(file, np.uint8, size).view(stored._numpy).reshape(shape).astype(dtype._numpy, copy=False)
