"""Each parser, with a valid file for it. A format with checksums is also damaged beneath them."""

import collections
import gzip
import io
import json
import pickle
import pickletools
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

import fluvial as flow
from fluvial.extras import data
from fluvial.extras.data.onerec_format import framed, serialize
from fluvial.models.hub import pretrained_settings
from fluvial.serialization import files, native
from fluvial.trainer import load_config
from fluvial.trainer.hooks import Logger
from fluvial.trainer.text import read_text
from tests import stored
from tests.extras import record_files as made
from tests.fuzz.mutations import of_bytes, of_json, of_pickle, of_yaml

# What the docs promise. NotImplementedError is a RuntimeError.
OF_LOAD = RuntimeError, pickle.UnpicklingError, FileNotFoundError
OF_READERS = RuntimeError, OSError, ValueError


class Target(NamedTuple):
    """`part` is mutated, and `pack` makes the bytes of `path` from that. The default `part` is the whole file."""

    name: str
    path: Path
    read: Callable
    errors: tuple
    mutate: Callable = of_bytes
    part: bytes | None = None
    pack: Callable = bytes


def loader(path, **options):
    """Reads each small tensor too, which would crash if it reached outside its storage."""

    def touch(leaf):
        if isinstance(leaf, flow.Tensor) and not leaf.is_meta and max(leaf.shape, default=0) < 30 > leaf.ndim * 8:
            leaf.tolist()

    def load():
        pending, seen = [flow.load(path, **options)], set()
        while pending:
            if isinstance(item := pending.pop(), dict | list | tuple) and id(item) not in seen:
                seen.add(id(item))
                pending += item.values() if isinstance(item, dict) else item
            touch(item)

    return load


def split_safetensors(content):
    end = 8 + int.from_bytes(content[:8], "little")
    return content[8:end], content[end:]


def joined_safetensors(header, body):
    return len(header).to_bytes(8, "little") + header + body


def header_of(name, path, read):
    header, body = split_safetensors(path.read_bytes())
    return Target(name, path, read, OF_LOAD, of_json, header, lambda header: joined_safetensors(header, body))


def own_format(folder):
    path = Path(shutil.copy(stored.CHECKPOINT, folder))
    yield Target("checkpoint", path, loader(path), OF_LOAD)
    yield header_of("checkpoint header", path, loader(path))
    arrays, metadata = files.read(io.BytesIO(path.read_bytes()))

    def pack(structure):
        text = structure.decode(errors="replace")
        changed = {"fluvial.structure": text, "fluvial.crc32": native._checksum(text, arrays)}
        return safetensors.numpy.save(arrays, metadata | changed)

    yield Target(
        "checkpoint structure", path, loader(path), OF_LOAD, of_json, metadata["fluvial.structure"].encode(), pack
    )
    safetensors.numpy.save_file({"a": np.ones((2, 3), "f4"), "b": np.ones((0, 2), bool), "c": np.ones((), "i1")}, path)
    yield header_of("plain safetensors", path, loader(path))


def pytorchs_formats(folder):
    path = Path(shutil.copy(stored.PYTORCH_FILE, folder))
    yield Target("zip", path, loader(path), OF_LOAD)
    yield Target("mapped zip", path, loader(path, mmap=True), OF_LOAD)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def pack(pickled):
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
            for name, content in (members | {"archive/data.pkl": pickled}).items():
                archive.writestr(name, content)
        return stream.getvalue()

    yield Target("zip pickle", path, loader(path), OF_LOAD, of_pickle, members["archive/data.pkl"], pack)
    flow.save(flow.load(path)["model"], path, _use_new_zipfile_serialization=False)
    yield Target("old format", path, loader(path), OF_LOAD)
    stream = io.BytesIO(path.read_bytes())
    for _ in range(3):
        list(pickletools.genops(stream))
    head = stream.getvalue()[: stream.tell()]
    yield Target("old pickle", path, loader(path), OF_LOAD, of_pickle, stream.read(), head.__add__)


def oneflows_formats(folder):
    x, path, run = np.arange(6, dtype=np.float32).reshape(2, 3), folder / "file", folder / "run"
    state = collections.OrderedDict(a=made.inline(x, made.Parameter), b=[made.Size((2,)), np.int8(1), x.T])
    path.write_bytes(made.pickled(state))
    yield Target("OneFlow file", path, loader(path), OF_LOAD, of_pickle)
    tensor = made.external(run, "t", x)
    (run / "pickled_data").write_bytes(made.pickled({"a": tensor, "b": tensor}))
    yield Target("OneFlow folder", run / "pickled_data", loader(run), OF_LOAD, of_pickle)
    for name in "meta", "out":
        yield Target(f"OneFlow {name}", run / "t" / name, loader(run), OF_LOAD)
    (run / "pickled_data").rename(run / "snapshot_done")
    yield Target("OneFlow legacy", run / "t/meta", loader(run), OF_LOAD)


def index_of(name, path, read, errors):
    metadata = files.read(io.BytesIO(path.read_bytes()))[1]

    def pack(index):
        text = index.decode(errors="replace")
        changed = {"fluvial.sharded.index": text, "fluvial.sharded.crc32": f"{zlib.crc32(text.encode()):08x}"}
        return safetensors.numpy.save({}, metadata | changed)

    return Target(name, path, read, errors, of_json, metadata["fluvial.sharded.index"].encode(), pack)


def sharded_format(folder):
    run = shutil.copytree(stored.SHARDED, folder / "run")
    index, shard = run / "index.safetensors", next(run.glob("*/rank-0.safetensors"))
    yield header_of("index header", index, loader(run))
    yield index_of("index", index, loader(run), OF_LOAD)
    like = {"weight": flow.ones(2, 3, placement=flow.placement.all("cpu"), sbp=flow.sbp.split(0))}
    yield index_of("index with layouts", index, lambda: flow.parallel.load(run, like), OF_LOAD)
    yield Target("shard", shard, loader(run), OF_LOAD)
    yield header_of("shard header", shard, loader(run))


def trainers_files(folder):
    run = shutil.copytree(stored.RUN, folder / "run")
    trainer, errors = stored.trainer(run), (*OF_LOAD, ValueError)
    yield Target("last_checkpoint", run / "last_checkpoint", trainer.resume, errors)
    yield index_of("trainer state", run / "final/index.safetensors", trainer.resume, errors)
    (log := run / "metrics.json").write_text('{"step": 1, "loss": 0.5}')
    yield Target("metrics.json", log, lambda: Logger.drop_after(log, 1), (), of_json)
    (config := folder / "run.yaml").write_text(
        "task:\n  name: A\nsteps: 6\namp: null\noutput: out\noptimizer:\n  lr: 1e-2\n  options:\n"
        "    betas: [0.5, 0.9]\n  overrides:\n    bias: {lr: 1e-3}\nevaluation:\n  best_is: max\n"
    )
    yield Target("config", config, lambda: load_config(config), (ValueError,), of_yaml)
    (text := folder / "text.txt").write_text("the river carried the silt, déjà vu\n" * 3, "utf-16")
    yield Target("text", text, lambda: read_text(text), (ValueError,))


def records(folder):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    made.ofrecord(folder, 3, x=x, image=b"P6 1 1 255 abc")
    paths = made.onerec(folder, 3, x=x)

    def ofrecord():
        batch = data.OFRecordReader(folder, 4)()
        return data.OFRecordRawDecoder("x", (6,), flow.int64)(batch), data.OFRecordImageDecoder("image")(batch)

    def onerec():
        return data.OneRecDecoder("x", flow.float32, (9, 3), True, None, (-1, 0))(data.OneRecReader(paths, 4)())

    yield Target("OFRecord", folder / "part-0", ofrecord, OF_READERS)
    yield Target("OneRec", paths[0], onerec, OF_READERS)
    yield Target("OneRec example", paths[0], onerec, OF_READERS, part=serialize({"x": x, "y": x[0]}), pack=framed)
    prefix = made.megatron(folder, [[1, 2, 3], [4, 5, 6, 7], [8]])
    for name in "text.idx", "text.bin":
        yield Target(
            f"Megatron {name}", folder / name, lambda: data.GPTIndexedBinDataReader(prefix, 3, 4, 4)(), OF_READERS
        )


def datasets(folder):
    annotations, _ = made.coco(folder, [(10, 20)] * 2, [{"image_id": id, "id": id} for id in range(2)])
    for id in range(2):
        (folder / f"{id}.jpg").write_bytes(b"P5 20 10 255 " + bytes(200))
    yield Target("COCOReader", annotations, lambda: data.COCOReader(annotations, folder, 2)(), OF_READERS, of_json)

    def detection():
        dataset = flow.vision.datasets.CocoDetection(folder, annotations)
        return dataset.category_ids(), [dataset[n] for n in range(len(dataset))]

    yield Target("CocoDetection", annotations, detection, (OSError, ValueError), of_json)
    images, content = folder / "t10k-images-idx3-ubyte", bytes.fromhex("00000803 00000002 00000001 00000002 00ff0102")
    (folder / "t10k-labels-idx1-ubyte").write_bytes(bytes.fromhex("00000801 00000002 0701"))
    images.write_bytes(content)

    def mnist():
        return list(flow.vision.datasets.MNIST(folder, train=False))

    yield Target("IDX", images, mnist, (ValueError,))
    yield Target("gzip", images, mnist, (ValueError,), part=gzip.compress(content, mtime=0))
    yield Target("IDX in gzip", images, mnist, (ValueError,), part=content, pack=gzip.compress)
    (settings := folder / "config.json").write_text(json.dumps({"act": "gelu", "layers": [2, 2]}))
    yield Target(
        "config.json", settings, lambda: pretrained_settings("load", folder, {"act": ("gelu",)}), (ValueError,), of_json
    )


FAMILIES = own_format, pytorchs_formats, oneflows_formats, sharded_format, trainers_files, records, datasets
