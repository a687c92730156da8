"""OneRec files, whose records are dicts of tensors."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluvial import nn
from fluvial.core.tensor import Tensor
from fluvial.extras.data import checks
from fluvial.extras.data.buffers import TensorBuffer, dense_like, origin
from fluvial.extras.data.exchange import array_of
from fluvial.extras.data.onerec_format import TYPES, end_of, framed, parse, payload_at, serialize
from fluvial.extras.data.records import Format, RecordReader, Shuffling, parsed
from fluvial.extras.data.writers import Writer
from fluvial.ir import dtypes


class OneRecWriter(Writer):
    """Writes dicts of tensors or arrays, of signed integers, float32 or float64.

    >>> from pathlib import Path
    >>> with OneRecWriter("a.onerec") as writer:
    ...     writer.write({"x": flow.ones(2, 3)})
    >>> Path("a.onerec").read_bytes()[:8]
    b'^ONEREC$'
    """

    def write(self, features: Mapping[str, Any]) -> None:
        """Add one record, of these features by their names."""
        caller = "OneRecWriter.write"
        if not isinstance(features, Mapping):
            raise TypeError(f"{caller}: expected a dict of tensors, but got {type(features).__name__}.")
        arrays = {checks.text(caller, "a feature's name", name): array_of(value) for name, value in features.items()}
        for name, array in arrays.items():
            if array.dtype not in TYPES.values():
                raise TypeError(f"{caller}: {name!r} is {array.dtype}. Use signed integers, float32 or float64.")
        self._append(framed(serialize(arrays)))


class OneRecReader(RecordReader):
    """Each call gives the next `batch_size` records, for `OneRecDecoder`. After the last record comes the first.

    It shards and shuffles as `OFRecordReader` does, but `shuffle_mode="batch"` keeps each batch together. Checksums
    are always checked. Without `verify_example`, a record's structure is checked only by the decoder.

    >>> with OneRecWriter("a.onerec") as writer:
    ...     writer.write({"x": [1, 2]})
    >>> OneRecDecoder("x", flow.int64, (2,))(OneRecReader(["a.onerec"], batch_size=2)()).tolist()
    [[1, 2], [1, 2]]
    """

    def __init__(
        self,
        files: Sequence[checks.Path],
        batch_size: int = 1,
        random_shuffle: bool = False,
        shuffle_mode: str = "instance",
        shuffle_buffer_size: int = 1024,
        shuffle_after_epoch: bool = False,
        verify_example: bool = True,
        random_seed: int | None = None,
        device: Any = None,
        placement: Any = None,
        sbp: Any = None,
    ) -> None:
        super().__init__(batch_size, device, placement, sbp)
        if isinstance(files, str | os.PathLike):
            raise TypeError(f"OneRecReader: files must be a list of paths, but got {files!r}. Put it in a list.")
        by_batch = checks.one_of("OneRecReader", "shuffle_mode", shuffle_mode, "instance", "batch") == "batch"
        capacity = checks.whole("OneRecReader", "shuffle_buffer_size", shuffle_buffer_size)
        run = self._share.batch_size if by_batch else 1
        shuffling = Shuffling(capacity if random_shuffle else 1, run, bool(shuffle_after_epoch))
        paths = [os.fspath(file) for file in files]
        self._open(paths, Format(end_of, payload_at, parse), verify_example, shuffling, random_seed)


class OneRecDecoder(nn.Module):
    """A tensor of each record, stacked. It must be of `dtype` already.

    Each is reshaped, if `reshape` is given, and then padded along its first dimension: to `batch_padding[0]`, or for
    -1 to the batch's longest. All must then have `shape`, or with `is_dynamic`, one shape with no more elements.

    >>> records = TensorBuffer([serialize({"x": np.arange(n)}) for n in (2, 3)])
    >>> OneRecDecoder("x", flow.int64, (9,), is_dynamic=True, batch_padding=[-1])(records).tolist()
    [[0, 1, 0], [0, 1, 2]]
    """

    def __init__(
        self,
        key: str,
        dtype: dtypes.dtype,
        shape: Sequence[int],
        is_dynamic: bool = False,
        reshape: Sequence[int] | None = None,
        batch_padding: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        caller = "OneRecDecoder"
        self.key, self.dtype = checks.text(caller, "key", key), checks.dense_dtype(caller, dtype)
        self.shape, self.is_dynamic = checks.sizes(caller, "shape", shape), is_dynamic
        self.reshape = None if reshape is None else checks.sizes(caller, "reshape", reshape, -1)
        padding = () if batch_padding is None else checks.sizes(caller, "batch_padding", batch_padding, -1)
        if any(padding[1:]) or len(padding) > len(self.shape):
            raise ValueError(f"{caller}: only the first dimension of {list(shape)} can be padded, but got {padding}.")
        self.padded_length = padding[0] if padding else 0

    def _sample(self, features: dict[str, np.ndarray | None], where: str) -> np.ndarray:
        if self.key not in features:
            raise RuntimeError(f"OneRecDecoder: {where} has no {self.key!r}. Its names are {sorted(features)[:20]}.")
        sample = features[self.key]
        if sample is None or sample.dtype != self.dtype._numpy:
            held = "strings" if sample is None else sample.dtype
            raise RuntimeError(f"OneRecDecoder: {self.key!r} in {where} holds {held}, not {self.dtype}.")
        try:
            return sample if self.reshape is None else sample.reshape(self.reshape)
        except ValueError as fault:
            raise RuntimeError(f"OneRecDecoder: {self.key!r} in {where}: {fault}.") from None

    def forward(self, input: TensorBuffer) -> Tensor:
        contents = parsed("OneRecDecoder", input, parse)
        samples = [self._sample(features, origin(input, index)) for index, features in enumerate(contents)]
        length = self.padded_length
        if length == -1:
            length = max((len(sample) for sample in samples if sample.ndim), default=0)
        shapes = [(max(length, len(each)), *each.shape[1:]) if each.ndim else () for each in samples]
        wanted = shapes[0] if self.is_dynamic and shapes else self.shape
        for index, shape in enumerate(shapes):
            is_too_large = math.prod(shape) > math.prod(self.shape) or (length and shape[:1] > (length,))
            if shape != wanted or len(shape) != len(self.shape) or is_too_large:
                raise RuntimeError(
                    f"OneRecDecoder: {self.key!r} in {origin(input, index)} has the shape {list(samples[index].shape)},"
                    f" which does not fit shape={list(self.shape)} and the rest of its batch. Check batch_padding."
                )
        rows = [s if s.shape == wanted else np.pad(s, [(0, n - m) for n, m in zip(wanted, s.shape)]) for s in samples]
        return dense_like(input, rows, wanted, self.dtype)
