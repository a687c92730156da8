"""`examples/train_classifier.py` and its quantized twin, on IDX files that the test makes."""

import gzip
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[1] / "examples/train_classifier.py"


def example(*args, script=EXAMPLE):
    return subprocess.run([sys.executable, script, *args], capture_output=True, text=True, timeout=300)


def test_it_learns_which_row_is_bright_and_names_a_damaged_file(tmp_path):
    rng = np.random.default_rng(0)
    for split in "train", "t10k":
        labels, images = rng.integers(4, size=256, dtype=np.uint8), rng.integers(99, size=(256, 8, 8), dtype=np.uint8)
        images[np.arange(256), 2 * labels] = 255
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    printed = example(tmp_path, "--batch-size", "16", "--workers", "1")
    assert float(re.findall(r"accuracy ([\d.]+)%", printed.stdout)[-1]) > 95, printed
    printed = example(tmp_path, "--batch-size", "16", script=EXAMPLE.with_name("train_quantized.py"))
    assert float(re.findall(r"4 bits: test accuracy ([\d.]+)%", printed.stdout)[0]) > 95, printed

    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03" + b"\xff" * 12)
    assert "t10k-images-idx3-ubyte is not a whole IDX file" in example(tmp_path).stderr
