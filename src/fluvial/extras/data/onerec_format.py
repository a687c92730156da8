"""OneRec's bytes: frames with checksums, around FlatBuffers of named tensors."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from fluvial.core.optional import require
from fluvial.extras.data.records import read_exactly

_MAGIC, _IDENTIFIER, _ALIGNMENT, _MOST_DIMS = b"^ONEREC$", b"1REC", 8, 32
_HEADER, _DIGEST_BYTES = struct.Struct("<8sii"), 8
_START = _HEADER.size + _DIGEST_BYTES
TYPES = dict(enumerate(map(np.dtype, ["i1", "<i2", "<i4", "<i8", "<f4", "<f8"]), 1))
_TEXT_TAGS = 7, 8


def _digest(content: bytes) -> bytes:
    return require("xxhash").xxh64_digest(content)  # big-endian


def _extent(file: int, size: int, offset: int) -> tuple[int, int]:
    """The payload's length, and the frame's end."""
    header = read_exactly(file, _START, offset)
    magic, reserved, length = _HEADER.unpack_from(header)
    if magic != _MAGIC or reserved or _digest(header[: _HEADER.size]) != header[_HEADER.size :]:
        raise ValueError("no OneRec frame starts there, or its header fails its checksum")
    end = offset + _START + length + -length % _ALIGNMENT + _DIGEST_BYTES
    if length < 0 or end > size:
        raise ValueError(f"a frame claims {length} bytes and a checksum, and {size - offset - _START} are left")
    return length, end


def end_of(file: int, size: int, offset: int) -> int:
    return _extent(file, size, offset)[1]


def payload_at(file: int, size: int, offset: int) -> bytes:
    length, end = _extent(file, size, offset)
    payload = read_exactly(file, length, offset + _START)
    if _digest(payload) != read_exactly(file, _DIGEST_BYTES, end - _DIGEST_BYTES):
        raise ValueError("a record fails its checksum")
    return payload


def framed(payload: bytes) -> bytes:
    header = _HEADER.pack(_MAGIC, 0, len(payload))
    return header + _digest(header) + payload + bytes(-len(payload) % _ALIGNMENT) + _digest(payload)


def _slot(table: Any, number: int) -> int:
    """Where a field is within its table, or 0 if it was left out."""
    return table.Offset(4 + 2 * number)


def _child(table: Any, number: int) -> Any:
    if not (slot := _slot(table, number)):
        raise ValueError("a table is missing")
    return type(table)(table.Bytes, table.Indirect(table.Pos + slot))


def _vector(table: Any, number: int, dtype: Any) -> np.ndarray:
    """A view, which NumPy checks against the payload's end."""
    slot = _slot(table, number)
    return np.frombuffer(table.Bytes, dtype, table.VectorLen(slot), table.Vector(slot)) if slot else np.empty(0, dtype)


def _tensor(table: Any) -> np.ndarray | None:
    tag = table.Bytes[table.Pos + slot] if (slot := _slot(table, 1)) else 0
    if tag in _TEXT_TAGS:
        return None
    shape = _vector(table, 0, "<i4")
    if tag not in TYPES or shape.size > _MOST_DIMS or (shape < 0).any():
        raise ValueError("a tensor has no valid type or shape")
    return _vector(_child(table, 2), 0, TYPES[tag]).reshape(shape.tolist())


def parse(payload: bytes) -> dict[str, np.ndarray | None]:
    """None stands for a feature of strings or binary data."""
    make_table = require("flatbuffers.table").Table
    features, unclaimed = {}, len(payload)
    try:
        if payload[4:8] != _IDENTIFIER:
            raise ValueError("it lacks the identifier 1REC")
        example = make_table(payload, int.from_bytes(payload[:4], "little"))
        for index in range(_vector(example, 0, "<u4").size):
            feature = make_table(payload, example.Indirect(example.Vector(_slot(example, 0)) + 4 * index))
            name = _vector(feature, 0, np.uint8)
            if (unclaimed := unclaimed - name.size) < 0:  # features could all point at one long name
                raise ValueError("its names claim more bytes than it holds")
            features[name.tobytes().decode()] = _tensor(_child(feature, 1))
    except (IndexError, OverflowError, TypeError, ValueError, struct.error) as fault:
        raise ValueError(f"the record is not a OneRec example ({fault})") from None
    return features


def serialize(features: Mapping[str, np.ndarray]) -> bytes:
    builder = require("flatbuffers").Builder()
    tags = {dtype: tag for tag, dtype in TYPES.items()}

    def table(offsets: dict[int, int], tag: int = 0) -> int:
        builder.StartObject(max(offsets) + 1)
        for number, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(number, offset, 0)
        if tag:
            builder.PrependUint8Slot(1, tag, 0)
        return builder.EndObject()

    entries = []
    for name, array in sorted(features.items()):
        values = table({0: builder.CreateNumpyVector(array.ravel())})
        tensor = table({0: builder.CreateNumpyVector(np.array(array.shape, "<i4")), 2: values}, tags[array.dtype])
        entries.append(table({0: builder.CreateString(name), 1: tensor}))
    builder.StartVector(4, len(entries), 4)
    for entry in reversed(entries):
        builder.PrependUOffsetTRelative(entry)
    builder.Finish(table({0: builder.EndVector()}), _IDENTIFIER)
    return bytes(builder.Output())
