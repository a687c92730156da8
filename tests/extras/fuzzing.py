"""Feeds each parser damaged files, under a memory cap: `python -m tests.extras.fuzzing FOLDER ROUNDS`."""

import collections
import pickle
import random
import resource
import sys
from pathlib import Path

import numpy as np

import fluvial as flow
from fluvial.extras import data
from fluvial.extras.data.onerec_format import framed, serialize
from tests.extras import record_files as made

HEADROOM = 256 << 20
EXTREMES = b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(8), b"\0\0\0\x40", b"\xff" * 7 + b"\x7f", b"99999999999"


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, start = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1)
        patch = rng.choice([rng.randbytes(1), rng.randbytes(1), rng.choice(EXTREMES), content[start : start + 12]])
        content[at : at + rng.choice([len(patch)] * 7 + [0, 20, len(content)])] = patch
    return bytes(content)


def targets(folder):
    """A name, the file to damage, and a function that reads it."""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    made.ofrecord(folder, 3, x=x, image=b"P6 1 1 255 abc")

    def ofrecord():
        batch = data.OFRecordReader(folder, 4)()
        return data.OFRecordRawDecoder("x", (6,), flow.int64)(batch), data.OFRecordImageDecoder("image")(batch)

    def onerec():
        return data.OneRecDecoder("x", flow.float32, (9, 3), True, None, (-1, 0))(data.OneRecReader(paths, 4)())

    def example():  # with checksums that fit, so that the damage reaches the FlatBuffer's parser
        paths[0].write_bytes(framed((folder / "example").read_bytes()))
        return onerec()

    yield "ofrecord", folder / "part-0", ofrecord
    yield "onerec", (paths := made.onerec(folder, 3, x=x))[0], onerec
    (folder / "example").write_bytes(serialize({"x": x, "y": np.arange(3)}))
    yield "example", folder / "example", example
    prefix = made.megatron(folder, [[1, 2, 3], [4, 5, 6, 7], [8]])
    for name in "text.idx", "text.bin":
        yield name, folder / name, lambda: data.GPTIndexedBinDataReader(prefix, 3, 4, 4, random_seed=0)()
    files = made.coco(folder, [(10, 20)] * 2)
    yield "coco", files[0], lambda: data.COCOReader(*files, 2, random_seed=0)()
    state = collections.OrderedDict(a=made.inline(x, made.Parameter), b=[made.Size((2,)), np.int8(1), x.T])
    (folder / "file").write_bytes(made.pickled(state))
    yield "file", folder / "file", lambda: flow.load(folder / "file")
    run = folder / "run"
    tensor = made.external(run, "t", x)
    (run / "pickled_data").write_bytes(made.pickled({"a": tensor, "b": tensor}))
    for name in "pickled_data", "t/meta", "t/out":
        yield name, run / name, lambda: flow.load(run)


def main(folder, rounds):
    for name, path, read in targets(folder):
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        read()
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + HEADROOM, -1))
        whole, refused = path.read_bytes(), 0
        for round in range(rounds):
            path.unlink()  # it may still be mapped
            path.write_bytes(mutated(whole, random.Random(f"{name} {round}")))
            try:
                read()
            except (OSError, RuntimeError, ValueError, pickle.UnpicklingError) as fault:
                assert str(folder) in str(fault) or str(fault).startswith("load:"), (name, round)
                refused += 1
        path.unlink()
        path.write_bytes(whole)
        print(name, "refused", refused)
        assert refused


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
