"""OFRecord files: each record is a length, and then a protobuf map from names to lists."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fluvial import nn
from fluvial.core.optional import require
from fluvial.core.tensor import Tensor
from fluvial.extras.data import checks
from fluvial.extras.data.buffers import TensorBuffer, dense_like, origin, ragged_like
from fluvial.extras.data.exchange import array_of
from fluvial.extras.data.records import Format, RecordReader, Shuffling, parsed, read_exactly
from fluvial.extras.data.writers import Writer
from fluvial.ir import dtypes

# In the order of their field numbers.
_LISTS = {"bytes": np.int8, "float": np.float32, "double": np.float64, "int32": np.int32, "int64": np.int64}
_LENGTH_BYTES, _LONGEST, _LARGE = 8, 2**31 - 1, 1 << 16


@functools.cache
def _record_class() -> Any:
    descriptors = require("google.protobuf.descriptor_pb2")
    field = descriptors.FieldDescriptorProto
    schema = descriptors.FileDescriptorProto(name="ofrecord.proto")
    feature = schema.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, kind in enumerate(_LISTS, 1):
        values = {"name": "value", "number": 1, "label": field.LABEL_REPEATED, "type": f"TYPE_{kind.upper()}"}
        schema.message_type.add(name=f"{kind}_values", field=[values | {"options": {"packed": kind != "bytes"}}])
        feature.field.add(name=f"{kind}_list", number=number, type_name=f".{kind}_values", oneof_index=0)
    record = schema.message_type.add(name="OFRecord")
    entry = record.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name=".Feature")
    record.field.add(name="feature", number=1, label=field.LABEL_REPEATED, type_name=".OFRecord.FeatureEntry")
    pool = require("google.protobuf.descriptor_pool").DescriptorPool()
    pool.Add(schema)
    return require("google.protobuf.message_factory").GetMessageClass(pool.FindMessageTypeByName("OFRecord"))


def _parse(payload: bytes) -> Any:
    try:
        return _record_class().FromString(payload).feature
    except require("google.protobuf.message").DecodeError:
        raise ValueError("the record is not an OFRecord message") from None


def _length_at(file: int, offset: int) -> int:
    return int.from_bytes(read_exactly(file, _LENGTH_BYTES, offset), "little", signed=True)


def _end_of(file: int, size: int, offset: int) -> int:
    length = _length_at(file, offset)
    end = offset + _LENGTH_BYTES + length
    if not 0 < length <= _LONGEST or end > size:
        raise ValueError(f"a record claims {length} bytes, and {size - offset - _LENGTH_BYTES} are left")
    # There is no checksum, so a large length is believed only if another one follows it.
    if length > _LARGE and end + _LENGTH_BYTES <= size and not 0 < _length_at(file, end) <= _LONGEST:
        raise ValueError(f"a record claims {length} bytes, but no record starts after them, at offset {end}")
    return end


def _payload_at(file: int, size: int, offset: int) -> bytes:
    return read_exactly(file, _end_of(file, size, offset) - offset - _LENGTH_BYTES, offset + _LENGTH_BYTES)


class OFRecordWriter(Writer):
    """Writes one part of a dataset.

    Bytes and strings, or lists of them, become bytes features. Numbers, arrays and tensors are flattened into the
    narrowest of int32, int64, float32 and float64 that holds their dtype.

    >>> from pathlib import Path
    >>> with OFRecordWriter("part-0") as writer:
    ...     writer.write({"x": np.int32([1, 2])})
    >>> Path("part-0").read_bytes()[8:].hex(" ")
    '0a 0b 0a 01 78 12 06 22 04 0a 02 01 02'
    """

    def write(self, features: Mapping[str, Any]) -> None:
        """Add one record, of these features by their names."""
        if not isinstance(features, Mapping) or not features:
            raise ValueError(f"OFRecordWriter.write: expected a dict with at least one feature, but got {features!r}.")
        record = _record_class()()
        for name, value in features.items():
            kind, values = _as_list(checks.text("OFRecordWriter.write", "a feature's name", name), value)
            stored = getattr(record.feature[name], f"{kind}_list")
            stored.SetInParent()  # an empty list has a type too
            stored.value.extend(values)
        payload = record.SerializeToString(deterministic=True)
        self._append(len(payload).to_bytes(_LENGTH_BYTES, "little") + payload)


def _as_list(name: str, value: Any) -> tuple[str, list[Any]]:
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(item, str | bytes | bytearray) for item in items):
        return "bytes", [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    array = array_of(value).ravel()
    for kind in ("int32", "int64") if array.dtype.kind in "biu" else ("float", "double"):
        if np.can_cast(array.dtype, _LISTS[kind]):
            return kind, array.astype(_LISTS[kind]).tolist()
    raise TypeError(f"OFRecordWriter.write: no feature can hold the {array.dtype} of {name!r}. Convert it first.")


class OFRecordReader(RecordReader):
    """Each call gives the next `batch_size` records, for the decoders. After the last record comes the first.

    Part i is the file `part_name_prefix` plus i, padded with zeros. Each shard takes a run of the parts.
    `random_shuffle` draws from the next `shuffle_buffer_size` records, and `shuffle_after_epoch` reorders the parts.

    >>> with OFRecordWriter("part-0") as writer:
    ...     writer.write({"label": 5})
    ...     writer.write({"label": 6})
    >>> OFRecordRawDecoder("label", (), flow.int64)(OFRecordReader(".", batch_size=3)())
    tensor([5, 6, 5])
    """

    def __init__(
        self,
        ofrecord_dir: checks.Path,
        batch_size: int = 1,
        data_part_num: int = 1,
        part_name_prefix: str = "part-",
        part_name_suffix_length: int = -1,
        random_shuffle: bool = False,
        shuffle_buffer_size: int = 1024,
        shuffle_after_epoch: bool = False,
        random_seed: int | None = -1,
        device: Any = None,
        placement: Any = None,
        sbp: Any = None,
    ) -> None:
        super().__init__(batch_size, device, placement, sbp)
        _record_class()  # a missing library is reported now
        caller = type(self).__name__
        digits = checks.whole(caller, "part_name_suffix_length", part_name_suffix_length, -1)
        prefix = os.path.join(ofrecord_dir, checks.text(caller, "part_name_prefix", part_name_prefix))
        paths = [prefix + str(i).zfill(digits) for i in range(checks.whole(caller, "data_part_num", data_part_num))]
        capacity = checks.whole(caller, "shuffle_buffer_size", shuffle_buffer_size)
        shuffling = Shuffling(capacity if random_shuffle else 1, 1, bool(shuffle_after_epoch))
        self._open(paths, Format(_end_of, _payload_at, _parse), True, shuffling, random_seed)


def _features(caller: str, batch: TensorBuffer, name: str, wants_bytes: bool = False) -> Iterator[np.ndarray]:
    """Each record's list of that name. One string of bytes comes as int8."""
    for index, features in enumerate(parsed(caller, batch, _parse)):
        field = features[name].WhichOneof("kind") if name in features else None
        if field is None:
            names = sorted(map(str, features))[:20]
            raise RuntimeError(f"{caller}: {origin(batch, index)} has no feature {name!r}. Its names are {names}.")
        values = getattr(features[name], field).value
        if field == "bytes_list" and len(values) == 1:
            yield np.frombuffer(values[0], np.int8)
        elif field == "bytes_list" or wants_bytes:
            raise RuntimeError(
                f"{caller}: {name!r} in {origin(batch, index)} is a {field} of {len(values)}, not one string of bytes."
            )
        else:
            yield np.array(values, _LISTS[field.removesuffix("_list")])


class OFRecordRawDecoder(nn.Module):
    """A feature of each record, as a tensor `[batch, *shape]` cast to `dtype`. Bytes are read as int8.

    The counts must match. `dim1_varying_length` pads short lists with zeros, and `truncate` also cuts long ones.

    >>> record = TensorBuffer([bytes.fromhex("0a0b0a0178120622040a020102")])
    >>> OFRecordRawDecoder("x", (3,), flow.float32, truncate=True)(record)
    tensor([[1., 2., 0.]])
    """

    def __init__(
        self,
        blob_name: str,
        shape: Sequence[int],
        dtype: dtypes.dtype,
        dim1_varying_length: bool = False,
        truncate: bool = False,
    ) -> None:
        super().__init__()
        caller = "OFRecordRawDecoder"
        self.blob_name, self.shape = checks.text(caller, "blob_name", blob_name), checks.sizes(caller, "shape", shape)
        self.dtype = checks.dense_dtype(caller, dtype)
        self.dim1_varying_length, self.truncate = dim1_varying_length, truncate

    def forward(self, input: TensorBuffer) -> Tensor:
        count, rows = math.prod(self.shape), []
        for index, row in enumerate(_features("OFRecordRawDecoder", input, self.blob_name)):
            if row.size != count and not (self.truncate or (self.dim1_varying_length and row.size < count)):
                raise RuntimeError(
                    f"OFRecordRawDecoder: {self.blob_name!r} in {origin(input, index)} has {row.size} values, but the"
                    f" shape {list(self.shape)} needs {count}. Pass truncate=True to cut or pad it."
                )
            rows.append(row[:count] if row.size >= count else np.pad(row, (0, count - row.size)))
        return dense_like(input, rows, self.shape, self.dtype)


class OFRecordBytesDecoder(nn.Module):
    """A bytes feature of each record, as a tensor buffer of uint8.

    >>> record = TensorBuffer([bytes.fromhex("0a0b0a017812060a040a026869")])
    >>> OFRecordBytesDecoder("x")(record).numpy()[0].tobytes()
    b'hi'
    """

    def __init__(self, blob_name: str) -> None:
        super().__init__()
        self.blob_name = checks.text("OFRecordBytesDecoder", "blob_name", blob_name)

    def forward(self, input: TensorBuffer) -> TensorBuffer:
        rows = [row.view(np.uint8) for row in _features("OFRecordBytesDecoder", input, self.blob_name, True)]
        return ragged_like(input, rows)
