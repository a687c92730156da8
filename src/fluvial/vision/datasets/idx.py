"""IDX files of bytes: a tag, the sizes, then the values."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

import fluvial as flow
from fluvial import Tensor

_BYTES_TAG, _GZIP_TAG, _CHUNK = 0x800, b"\x1f\x8b", 1 << 20


def read_idx(path: Path, ndim: int) -> Tensor:
    with path.open("rb") as file:
        # Browsers unpack a download and keep its name, so that cannot tell.
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_TAG) else file
        try:
            tag, *shape = struct.unpack(f">{1 + ndim}I", stream.read(4 * (1 + ndim)))
            content, count = bytearray(), math.prod(shape)
            while len(content) <= count and (chunk := stream.read(_CHUNK)):  # grows with the data, not with its claim
                content += chunk
        except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as fault:
            raise ValueError(f"{path} is damaged: {fault}. Fetch it again.") from None
    if tag != _BYTES_TAG + ndim or len(content) != count or 0 in shape[1:]:
        raise ValueError(f"{path} is not a whole IDX file of bytes in {ndim} dimensions. Fetch it again.")
    return flow.from_numpy(np.frombuffer(content, np.uint8).reshape(shape))
