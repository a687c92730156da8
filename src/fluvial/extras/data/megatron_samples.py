"""Cuts a Megatron dataset into samples for a language model."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.extras.data import checks
from fluvial.extras.data.megatron import CHUNK, Corpus, exactly_as
from fluvial.extras.data.readers import Reader, Share
from fluvial.extras.data.seeds import random_at
from fluvial.ir import dtypes

_NAME = "GPTIndexedBinDataReader"
_BLOCK = 64  # documents from one remembered position in the stream to the next
_ROUNDS, _MIXER = 6, np.uint64(0x9E3779B97F4A7C15)
_SMALL_LAST_EPOCH = 0.8


def _permuted(places: np.ndarray, size: int, keys: np.ndarray) -> np.ndarray:
    """A permutation of range(size) that needs no table: a Feistel network, repeated until it lands in range."""
    half = ((size - 1).bit_length() + 1) // 2
    values, pending, mask = places.astype(np.uint64), np.arange(len(places)), (1 << half) - 1
    while pending.size:
        left, right = values[pending] >> half, values[pending] & mask
        for key in keys:
            mixed = (right + key) * _MIXER
            left, right = right, left ^ (((mixed ^ (mixed >> 32)) * _MIXER >> 32) & mask)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


def _shuffled_apart(places: np.ndarray, border: int, size: int, keys: np.ndarray | None) -> np.ndarray:
    """What is before `border` stays before it. Without keys, nothing moves."""
    if keys is None:
        return places
    moved, is_early = np.empty_like(places), places < border
    moved[is_early] = _permuted(places[is_early], border, keys)
    moved[~is_early] = border + _permuted(places[~is_early] - border, size - border, keys)
    return moved


class _Samples:
    """The documents of several epochs make one stream, and samples are cut from it end to end."""

    def __init__(
        self, corpus: Corpus, documents: range, length: int, wanted: int, shuffles: bool, share: Share
    ) -> None:
        self.corpus, self.documents, self.length, self.shuffles, self.share = corpus, documents, length, shuffles, share
        self.tokens = tokens = int(corpus.lengths[documents.start : documents.stop].sum(dtype=np.int64))
        if not tokens:
            raise ValueError(f"{_NAME}: the {len(documents)} documents chosen of {corpus.prefix!r} have no tokens.")
        epochs = -(-(wanted * length + 1) // tokens)
        self.entries, self.count = epochs * len(documents), (epochs * tokens - 1) // length
        earlier = ((epochs - 1) * tokens - 1) // length
        # A last epoch that is mostly unused is kept apart, so that the others are seen in full.
        is_apart = epochs > 1 and wanted - earlier < int(_SMALL_LAST_EPOCH * ((tokens - 1) // length))
        self.entry_border, self.sample_border = (self.entries - len(documents), earlier) if is_apart else (0, 0)

    def _documents_at(self, entries: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
        moved = _shuffled_apart(entries, self.entry_border, self.entries, keys)
        return self.documents.start + moved % len(self.documents)

    def _block_starts(self, keys: np.ndarray | None) -> np.ndarray:
        starts = np.zeros(-(-self.entries // _BLOCK) + 1, np.int64)
        for first in range(0, self.entries, CHUNK):
            lengths = self.corpus.lengths[self._documents_at(np.arange(first, min(first + CHUNK, self.entries)), keys)]
            totals = np.add.reduceat(lengths, np.arange(0, len(lengths), _BLOCK), dtype=np.int64)
            starts[first // _BLOCK + 1 :][: len(totals)] = totals
        return np.cumsum(starts, out=starts)

    def _cut(self, documents: np.ndarray, start: int) -> np.ndarray:
        """The sample that begins `start` tokens into `documents`."""
        ends = np.cumsum(self.corpus.lengths[documents], dtype=np.int64)
        first, last = np.searchsorted(ends, [start, start + self.length], "right")
        parts = [self.corpus.document(number) for number in documents[first : last + 1]]
        skipped = start - int(ends[first]) + len(parts[0])
        parts[0] = parts[0][skipped:]
        return np.concatenate([part[: self.length + 1] for part in parts])[: self.length + 1]

    def read(self, seed: int, number: int, starts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        shard, shards, size = self.share
        if (number + 1) * shards * size > self.count:
            raise IndexError("reading ahead has passed the last sample")
        self.corpus.check_still_whole()
        keys = random_at(seed).randint(2**63, size=(2, _ROUNDS), dtype=np.uint64)
        document_keys, sample_keys = keys if self.shuffles else (None, None)
        starts = self._block_starts(document_keys) if starts is None else starts
        places = (number * shards + shard) * size + np.arange(size)
        begins = _shuffled_apart(places, self.sample_border, self.count, sample_keys) * self.length
        firsts, lasts = np.searchsorted(starts, [begins, begins + self.length], "right") - 1
        spans = [np.arange(a * _BLOCK, min((b + 1) * _BLOCK, self.entries)) for a, b in zip(firsts, lasts)]
        documents = self._documents_at(np.concatenate(spans), document_keys)
        of_each = np.split(documents, np.cumsum([len(span) for span in spans])[:-1])
        return np.stack([self._cut(*pair) for pair in zip(of_each, (begins - starts[firsts]).tolist())]), starts


def _split(count: int, sizes: Sequence[float] | None, index: int | None) -> range:
    if sizes is None and index is None:
        return range(count)
    if sizes is None or index is None or checks.whole(_NAME, "split_index", index, 0) >= len(sizes):
        raise ValueError(f"{_NAME}: split_index must choose one of split_sizes, but got {index} and {sizes}.")
    if min(sizes) < 0 or not 0 < sum(sizes) < math.inf:
        raise ValueError(f"{_NAME}: split_sizes must be shares, not negative and not all 0, but got {sizes}.")
    lengths = [round(count * size / sum(sizes)) for size in sizes]
    return range(count)[sum(lengths[:index]) : sum(lengths[: index + 1])]


class GPTIndexedBinDataReader(Reader):
    """Each call gives `[batch_size, seq_length + 1]` tokens: the inputs are all but the last, and the targets follow.

    Documents are joined for as many epochs as `num_samples` needs. A call that those cannot fill is an IndexError.
    `split_sizes` cuts the documents into runs of these shares, and `split_index` chooses one.

    >>> with flow.extras.data.GPTIndexedBinDataWriter("text") as writer:
    ...     writer.write([1, 2, 3])
    ...     writer.write([4, 5, 6, 7])
    >>> GPTIndexedBinDataReader("text", 3, num_samples=3, batch_size=3, shuffle=False)().tolist()
    [[1, 2, 3, 4], [4, 5, 6, 7], [7, 1, 2, 3]]
    """

    def __init__(
        self,
        data_file_prefix: checks.Path,
        seq_length: int,
        num_samples: int,
        batch_size: int,
        dtype: dtypes.dtype = dtypes.int64,
        shuffle: bool = True,
        random_seed: int | None = None,
        split_sizes: Sequence[float] | None = None,
        split_index: int | None = None,
        device: Any = None,
        placement: Any = None,
        sbp: Any = None,
    ) -> None:
        super().__init__(batch_size, device, placement, sbp)
        self.seq_length = checks.whole(_NAME, "seq_length", seq_length)
        self.num_samples = checks.whole(_NAME, "num_samples", num_samples)
        self.dtype = checks.dense_dtype(_NAME, dtype)
        corpus = Corpus(os.path.abspath(data_file_prefix))
        documents = _split(len(corpus.lengths), split_sizes, split_index)
        self._samples = _Samples(corpus, documents, self.seq_length, self.num_samples, bool(shuffle), self._share)
        self._choose_seed(random_seed, is_random=shuffle, is_shared=True)
        self._source = None if self._spread.shard is None else self._samples

    def _settings(self) -> dict[str, Any]:
        samples = self._samples
        return {
            "reader": _NAME,
            "samples_per_step": self._share.shards * self._share.batch_size,  # which any number of ranks may share
            "seq_length": self.seq_length,
            "num_samples": self.num_samples,
            "shuffle": samples.shuffles,
            "documents": [samples.documents.start, samples.documents.stop],
            "tokens": samples.tokens,
        }

    def forward(self) -> Tensor:
        if (needed := (self._batches + 1) * self._share.shards * self._share.batch_size) > self._samples.count:
            raise IndexError(
                f"{_NAME}: this batch ends at sample {needed}, but num_samples={self.num_samples} made only"
                f" {self._samples.count}. Pass the number of steps times the samples in each, over all ranks."
            )
        stored = self._next()
        if stored is None:
            stored = np.empty((0, self.seq_length + 1))
        if (tokens := exactly_as(stored, self.dtype._numpy)) is None:
            raise RuntimeError(
                f"{_NAME}: {self.dtype} cannot hold the tokens of {self._samples.corpus.prefix!r}, here from"
                f" {stored.min()} to {stored.max()}. Use a wider dtype."
            )
        return self._spread.tensor(tokens)
