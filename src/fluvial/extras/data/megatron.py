"""Megatron's indexed datasets: `<prefix>.bin` has the tokens, and `<prefix>.idx` says where each document is."""

from __future__ import annotations

import array
import contextlib
import mmap
import os
import struct
from typing import Any

import numpy as np

from fluvial.extras.data import checks
from fluvial.extras.data.exchange import array_of
from fluvial.extras.data.writers import Writer
from fluvial.ir import dtypes
from fluvial.serialization import drafts

_MAGIC, _HEADER = b"MMIDIDX\0\0", struct.Struct("<9sQBQQ")
_TYPE_AT, _COUNTS_AT = 17, 18
_TYPES = dict(enumerate(map(np.dtype, ["u1", "i1", "<i2", "<i4", "<i8", "<f4", "<f8", "<u2"]), 1))
CHUNK = 1 << 14  # documents that are looked at together


def exactly_as(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray | None:
    """None if some value does not fit."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
    return cast if values.dtype == dtype or np.array_equal(cast, values) else None


def _mapped(path: str) -> mmap.mmap:
    if os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path)):
        raise checks.damaged(path, 0, "it is empty, or not a regular file")
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Corpus:
    """Both files, checked and mapped into memory. Each sequence counts as a document."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self.index, self.tokens = prefix, _mapped(prefix + ".idx"), _mapped(prefix + ".bin")
        path, size = prefix + ".idx", len(self.index)
        if size < _HEADER.size or self.index[: len(_MAGIC)] != _MAGIC:
            raise checks.damaged(path, 0, "it does not start with the header of a Megatron index")
        _, _, code, count, boundaries = _HEADER.unpack_from(self.index)
        if code not in _TYPES:
            raise checks.damaged(path, _TYPE_AT, f"{code} is not a type of token")
        if (needed := _HEADER.size + 12 * count + 8 * boundaries) != size:
            raise checks.damaged(path, _COUNTS_AT, f"its counts need {needed} bytes, but it has {size}")
        self.dtype = _TYPES[code]
        self.lengths = np.frombuffer(self.index, "<i4", count, _HEADER.size)
        self.offsets = np.frombuffer(self.index, "<i8", count, _HEADER.size + 4 * count)
        for start in range(0, count, CHUNK):
            self._check_documents(start)

    def _check_documents(self, start: int) -> None:
        lengths, offsets = self.lengths[start : start + CHUNK].astype(np.int64), self.offsets[start : start + CHUNK]
        size, width = len(self.tokens), self.dtype.itemsize
        is_bad = (lengths < 0) | (offsets < 0) | (offsets % width != 0) | (offsets > size - lengths * width)
        if is_bad.any():
            bad = start + int(is_bad.argmax())
            raise checks.damaged(
                self.prefix + ".idx",
                _HEADER.size + 4 * bad,
                f"document {bad} claims {self.lengths[bad]} tokens at offset {self.offsets[bad]} of"
                f" {self.prefix + '.bin'!r}, which has {size} bytes and may be the one that is cut short",
            )

    def check_still_whole(self) -> None:
        """Touching a mapped page past the end of its file would kill the process."""
        for suffix, mapped in (".idx", self.index), (".bin", self.tokens):
            if mapped.size() < len(mapped):
                raise checks.damaged(self.prefix + suffix, mapped.size(), "it was cut short while it was being read")

    def document(self, number: int) -> np.ndarray:
        return np.frombuffer(self.tokens, self.dtype, int(self.lengths[number]), int(self.offsets[number]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Corpus, (self.prefix,)


class GPTIndexedBinDataWriter(Writer):
    """Writes documents of tokens, stored as `dtype`. Both files appear on `close`, but not after an exception.

    >>> from pathlib import Path
    >>> with GPTIndexedBinDataWriter("text", flow.uint8) as writer:
    ...     writer.write([104, 105])
    >>> Path("text.bin").read_bytes()
    b'hi'
    """

    def __init__(self, data_file_prefix: checks.Path, dtype: dtypes.dtype = dtypes.int32) -> None:
        codes = {dtypes.of_numpy(kind): code for code, kind in _TYPES.items()}
        self._code = codes[checks.one_of("GPTIndexedBinDataWriter", "dtype", dtype, *codes)]
        self._index_path, self._lengths = os.path.abspath(data_file_prefix) + ".idx", array.array("i")
        super().__init__(os.fspath(data_file_prefix) + ".bin")

    def write(self, document: Any) -> None:
        """Add one document, which is a row of tokens."""
        tokens, dtype = array_of(document), _TYPES[self._code]
        if tokens.ndim != 1 or tokens.dtype.kind not in "iuf" or tokens.size >= 2**31:
            raise ValueError(
                "GPTIndexedBinDataWriter.write: a document is a row of fewer than 2**31 numbers,"
                f" but got {tokens.dtype} of shape {list(tokens.shape)}."
            )
        if (stored := exactly_as(tokens, dtype)) is None:
            raise ValueError(
                f"GPTIndexedBinDataWriter.write: {dtype} cannot hold these tokens, from {tokens.min()} to"
                f" {tokens.max()}. Use a wider dtype."
            )
        self._append(stored.tobytes())
        self._lengths.append(tokens.size)

    def _publish(self) -> None:
        lengths, count = np.array(self._lengths, "<i4"), len(self._lengths)
        offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * _TYPES[self._code].itemsize
        with drafts.replacing(self._index_path) as draft:
            with open(draft, "wb") as index:
                index.write(_HEADER.pack(_MAGIC, 1, self._code, count, count + 1))
                index.writelines(part.tobytes() for part in (lengths, offsets, np.arange(count + 1, dtype="<i8")))
            for path in draft, self._draft.path:  # a full disk may show only now
                drafts.flush(path)
            # Two files cannot be replaced at once, and the old index would misread the new tokens.
            with contextlib.suppress(FileNotFoundError):
                os.remove(old := os.path.realpath(self._index_path))
                drafts.flush_folder(os.path.dirname(old))
            super()._publish()
