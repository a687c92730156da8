import re
import struct
import subprocess
import sys

import numpy as np

from tests.distributed.launching import ROOT


def example(name, *arguments):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / name, *arguments], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_classifier_learns_which_row_is_bright(tmp_path):
    rng = np.random.default_rng(0)
    for split in "train", "t10k":
        labels, images = rng.integers(4, size=256, dtype=np.uint8), rng.integers(99, size=(256, 8, 8), dtype=np.uint8)
        images[np.arange(256), 2 * labels] = 255
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (tmp_path / f"{split}-{name}-ubyte").write_bytes(header + array.tobytes())
    printed = example("train_from_ofrecord.py", tmp_path, "--batch-size", "16", "--epochs", "3")
    assert float(re.findall(r"accuracy ([\d.]+)%", printed)[-1]) > 95


def test_the_gpt_starts_to_learn():
    first, last = map(float, re.findall(r"loss ([\d.]+)", example("train_gpt_from_megatron.py", "--steps", "10")))
    assert last < first - 0.3
