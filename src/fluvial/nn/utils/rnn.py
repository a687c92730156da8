"""Batches of sequences of different lengths: as lists, padded, or packed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fluvial import ops
from fluvial.core.level import constant_beside
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes

__all__ = [
    "PackedSequence", "invert_permutation", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences without padding, the longest first: `data` has the `batch_sizes[t]` elements of each time in turn.

    `sorted_indices` says where each sequence was in its batch, and `unsorted_indices` is its inverse.

    >>> pack_sequence([flow.tensor([1, 2]), flow.tensor([3])])[:2]
    (tensor([1, 3, 2]), tensor([2, 1]))
    """

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:  # code that maps over containers passes all the fields as one
            data, batch_sizes, sorted_indices, unsorted_indices = (*data, None, None)[:4]
        if not isinstance(batch_sizes, Tensor):
            raise TypeError(f"PackedSequence: batch_sizes must be a tensor, but got {type(batch_sizes).__name__}.")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """With `data` converted. The indices follow it to its device, and `batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        return type(self)(data, self.batch_sizes, *(None if x is None else x.to(data.device) for x in self[2:]))

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        """`to` the CPU, with any other arguments of `Tensor.to`."""
        return self.to("cpu", *args, **kwargs)

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        """`to` a GPU, with the arguments of `Tensor.cuda`."""
        return self.to(self.data.cuda(*args, **kwargs))

    def double(self) -> Self:
        """With `data` as float64."""
        return self.to(dtypes.float64)

    def float(self) -> Self:
        """With `data` as float32."""
        return self.to(dtypes.float32)

    def half(self) -> Self:
        """With `data` as float16."""
        return self.to(dtypes.float16)

    def long(self) -> Self:
        """With `data` as int64."""
        return self.to(dtypes.int64)

    def int(self) -> Self:
        """With `data` as int32."""
        return self.to(dtypes.int32)

    def short(self) -> Self:
        """With `data` as int16."""
        return self.to(dtypes.int16)

    def char(self) -> Self:
        """With `data` as int8."""
        return self.to(dtypes.int8)

    def byte(self) -> Self:
        """With `data` as uint8."""
        return self.to(dtypes.uint8)

    def pin_memory(self) -> Self:
        """With `data` in pinned memory."""
        return self._replace(data=self.data.pin_memory())

    def is_pinned(self) -> bool:
        """Whether `data` is in pinned memory."""
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        """Whether `data` is on a GPU."""
        return self.data.is_cuda


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes `permutation`.

    >>> invert_permutation(flow.tensor([1, 2, 0]))
    tensor([2, 0, 1])
    """
    return None if permutation is None else permutation.argsort()


def sizes_of(sequence: PackedSequence) -> list[int]:
    """`batch_sizes`, checked against the data."""
    sizes, rows = sequence.batch_sizes.tolist(), len(sequence.data)
    if not sizes or sizes != sorted(sizes, reverse=True) or sizes[-1] < 0 or sum(sizes) != rows:
        raise RuntimeError(f"PackedSequence: batch_sizes must not rise, and must add up to {rows}, but are {sizes}.")
    return sizes


def _indices(values: np.ndarray, like: Tensor) -> Tensor:
    return constant_beside(ops.tensor(values, dtype=dtypes.int64, device=like.device), like)


def _padded(
    data: Tensor, time: np.ndarray, column: np.ndarray, times: int, batch: int, batch_first: bool, padding_value: float
) -> Tensor:
    """A batch that has each row of `data` at its `time` and `column`."""
    places = column * times + time if batch_first else time * batch + column
    padded = data.new_full((times * batch, *data.shape[1:]), padding_value).index_copy(0, _indices(places, data), data)
    return padded.unflatten(0, (batch, times) if batch_first else (times, batch))


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack [time, batch, ...]. The `lengths` must not rise, unless `enforce_sorted` is false.

    >>> pack_padded_sequence(flow.tensor([[1, 2], [0, 3]]), [1, 2], enforce_sorted=False).data
    tensor([2, 1, 3])
    """
    counts = np.array(ops.as_tensor(lengths).long().tolist(), np.int64)
    if tensor_argument(input).ndim < 2:
        raise IndexError(f"pack_padded_sequence: expected dimensions of time and batch, but got {list(input.shape)}.")
    times, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    if not input.numel() or counts.shape != (batch,) or counts.min() <= 0 or counts.max() > times:
        raise RuntimeError(
            f"pack_padded_sequence: an input of {list(input.shape)} cannot be empty, and needs {batch} lengths in"
            f" [1, {times}], but got {counts.tolist()}."
        )
    order = np.argsort(-counts, kind="stable")
    if enforce_sorted and (counts[order] != counts).any():
        raise RuntimeError(f"pack_padded_sequence: the lengths {counts.tolist()} rise. Pass enforce_sorted=False.")
    time, rank = np.nonzero(np.arange(counts.max())[:, None] < counts[order])
    places = order[rank] * times + time if batch_first else time * batch + order[rank]
    data = input.flatten(0, 1).index_select(0, _indices(places, input))
    batch_sizes = ops.tensor(np.bincount(time), dtype=dtypes.int64, device="cpu")
    return PackedSequence(data, batch_sizes, None if enforce_sorted else _indices(order, input))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: the sequences in their first order, padded to `total_length`, and their lengths.

    >>> pad_packed_sequence(pack_sequence([flow.tensor([1, 2]), flow.tensor([3])]), batch_first=True)
    (tensor([[1, 2],
            [3, 0]]), tensor([2, 1]))
    """
    data, sizes = sequence.data, np.array(sizes_of(sequence))
    times, batch = len(sizes) if total_length is None else total_length, int(sizes[0])
    if times < len(sizes):
        raise ValueError(f"pad_packed_sequence: total_length={times} is less than the longest length, {len(sizes)}.")
    time, column = np.nonzero(np.arange(batch) < sizes[:, None])
    if sequence.sorted_indices is not None:
        column = np.array(sequence.sorted_indices.tolist())[column]
    lengths = ops.tensor(np.bincount(column, minlength=batch), dtype=dtypes.int64, device="cpu")
    return _padded(data, time, column, times, batch, batch_first, padding_value), lengths


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences as [time, batch, ...], padded to the longest, in the dtype of the first.

    >>> pad_sequence([flow.tensor([1, 2]), flow.tensor([3])], batch_first=True, padding_side="left")
    tensor([[1, 2],
            [0, 3]])
    """
    parts = list(sequences) if isinstance(sequences, Iterable) else []
    if not parts or padding_side not in ("left", "right"):
        raise RuntimeError("pad_sequence: expected at least one sequence, and a padding_side of 'left' or 'right'.")
    if not all(tensor_argument(part).ndim for part in parts):
        raise IndexError("pad_sequence: a sequence needs a dimension of time, but one is 0-d.")
    lengths = np.array([part.shape[0] for part in parts])
    times, batch, data = int(lengths.max()), len(parts), ops.cat([part.to(parts[0].dtype) for part in parts])
    is_filled = np.arange(times) < lengths[:, None]
    column, time = np.nonzero(is_filled if padding_side == "right" else is_filled[:, ::-1])
    return _padded(data, time, column, times, batch, batch_first, padding_value)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Undo `pad_sequence`.

    >>> unpad_sequence(flow.tensor([[1, 3], [2, 0]]), flow.tensor([2, 1]))
    [tensor([1, 2]), tensor([3])]
    """
    sequences, counts = padded_sequences.unbind(0 if batch_first else 1), ops.as_tensor(lengths).tolist()
    if len(counts) != len(sequences):
        raise ValueError(f"unpad_sequence: expected {len(sequences)} lengths, but got {len(counts)}.")
    return [sequence[: max(count, 0)].clone() for sequence, count in zip(sequences, counts)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences, the longest first unless `enforce_sorted` is false.

    >>> pack_sequence([flow.tensor([3]), flow.tensor([1, 2])], enforce_sorted=False).sorted_indices
    tensor([1, 0])
    """
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo `pack_sequence`.

    >>> unpack_sequence(pack_sequence([flow.tensor([1, 2]), flow.tensor([3])]))
    [tensor([1, 2]), tensor([3])]
    """
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


publish(globals())
