"""Memory that does not grow with the files."""

import tracemalloc

import numpy as np
import pytest

from fluvial.extras import data
from tests.extras import record_files as made


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["ofrecord", "onerec", "megatron"])
def test_a_file_ten_times_larger_takes_no_more_memory(tmp_path, kind):
    row, shuffling = np.arange(4096, dtype=np.int32), {"random_shuffle": True, "shuffle_buffer_size": 16}

    def peak_for(count):
        if kind == "ofrecord":
            made.ofrecord(tmp_path, count, x=row.tobytes())
            return peak_memory(lambda: read_all(data.OFRecordReader(tmp_path, 8, **shuffling), count))
        if kind == "onerec":
            paths = made.onerec(tmp_path, count, x=row)
            return peak_memory(lambda: read_all(data.OneRecReader(paths, 8, **shuffling), count))
        prefix = made.megatron(tmp_path, [row] * count)
        return peak_memory(lambda: read_all(data.GPTIndexedBinDataReader(prefix, 4095, count, 8), count))

    def read_all(reader, count):
        for _ in range(count // 8):
            reader()
        reader.close()

    # How far the thread gets ahead varies, by up to three batches. The larger file has 81 batches more.
    assert peak_for(72) + 4 * 8 * row.nbytes > peak_for(720)


def test_a_false_length_inside_a_large_file_allocates_nothing(tmp_path):
    path = made.ofrecord(tmp_path, 400, x=b"x" * 10_000) / "part-0"
    path.write_bytes((3_000_000).to_bytes(8, "little") + path.read_bytes()[8:])
    reader = data.OFRecordReader(tmp_path)

    def read():
        with pytest.raises(RuntimeError, match="offset 0: a record claims 3000000 bytes"):
            reader()

    assert peak_memory(read) < 500_000
