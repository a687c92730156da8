"""Makes small files of each format. OneFlow's checkpoints are written through stand-ins for its classes."""

import json
import pickle
import sys
import types
from unittest import mock

import numpy as np

import fluvial as flow
from fluvial.extras import data


def ofrecord(folder, *counts, **features):
    """A part for each count, with ids that run on across them."""
    for part in range(len(counts)):
        with data.OFRecordWriter(folder / f"part-{part}") as writer:
            for id in range(sum(counts[:part]), sum(counts[: part + 1])):
                writer.write({"id": id, **features})
    return folder


def onerec(folder, *counts, **features):
    paths = [folder / f"{part}.onerec" for part in range(len(counts))]
    for part, path in enumerate(paths):
        with data.OneRecWriter(path) as writer:
            for id in range(sum(counts[:part]), sum(counts[: part + 1])):
                writer.write({"id": id, **features})
    return paths


def megatron(folder, documents, dtype=flow.int32):
    with data.GPTIndexedBinDataWriter(folder / "text", dtype) as writer:
        for document in documents:
            writer.write(document)
    return folder / "text"


def coco(folder, sizes, annotations=None):
    square = {"category_id": 30, "bbox": [1, 2, 4, 5], "segmentation": [[1, 2, 5, 2, 5, 7, 1, 7]]}
    images = [{"id": id, "file_name": f"{id}.jpg", "height": h, "width": w} for id, (h, w) in enumerate(sizes)]
    for image in images:
        (folder / image["file_name"]).write_bytes(b"file %d" % image["id"])
    annotations = [square | each for each in annotations or [{"image_id": image["id"]} for image in images]]
    content = {"images": images[::-1], "annotations": annotations, "categories": [{"id": 30}, {"id": 10}]}
    (folder / "all.json").write_text(json.dumps(content))
    return folder / "all.json", folder


def ids(batch):
    """Of a batch from any of the readers."""
    if isinstance(batch, tuple):
        return batch[1]
    if isinstance(batch, flow.Tensor):
        return batch if batch.ndim == 1 else batch[:, 0]
    is_onerec = any(record[4:8].tobytes() == b"1REC" for record in batch.numpy())
    return (data.OneRecDecoder("id", flow.int64, ()) if is_onerec else data.OFRecordRawDecoder("id", (), flow.int64))(
        batch
    )


READERS = "ofrecord", "onerec", "onerec_batches", "megatron", "coco", "coin"


def shuffled_reader(kind, folder):
    """Writes 12 samples, and gives a function that makes a reader of them."""
    shuffling = {"random_shuffle": True, "shuffle_buffer_size": 5, "shuffle_after_epoch": True}
    if kind == "ofrecord":
        ofrecord(folder, 3, 3, 2, 4)
        return lambda size, **options: data.OFRecordReader(folder, size, 4, **shuffling, **options)
    if kind.startswith("onerec"):
        paths, mode = onerec(folder, 3, 3, 2, 4), "batch" if kind == "onerec_batches" else "instance"
        return lambda size, **options: data.OneRecReader(paths, size, shuffle_mode=mode, **shuffling, **options)
    if kind == "megatron":
        prefix = megatron(folder, [[id, id] for id in range(12)])
        return lambda size, **options: data.GPTIndexedBinDataReader(prefix, 2, 240, size, **options)
    if kind == "coco":
        files = coco(folder, [(10, 20), (20, 10), (10, 20)] * 4)
        return lambda size, **options: data.COCOReader(*files, size, **options)
    return data.CoinFlip


class Stateful:
    def __init__(self, state):
        self.state = state

    def __getstate__(self):
        return self.state


Tensor = type("Tensor", (Stateful,), {"__module__": "oneflow"})
Parameter = type("Parameter", (Stateful,), {"__module__": "oneflow.nn"})
Linear = type("Linear", (Stateful,), {"__module__": "oneflow.nn"})
dtype = type("dtype", (Stateful,), {"__module__": "oneflow._oneflow_internal"})
Size = type("Size", (tuple,), {"__module__": "oneflow"})
TYPES = {
    "float32": ("kFloat", 2), "float64": ("kDouble", 3), "int8": ("kInt8", 4), "int32": ("kInt32", 5),
    "int64": ("kInt64", 6), "uint8": ("kUInt8", 7), "float16": ("kFloat16", 9), "bfloat16": ("kBFloat16", 11),
    "bool": ("kBool", 12), "int16": ("kInt16", 17), "complex64": ("kComplex64", 20), "complex128": ("kComplex128", 21),
}  # fmt: skip


def pickled(obj, protocol=4, version=1):
    modules = {}
    for kind in Tensor, Parameter, Linear, dtype, Size:
        setattr(modules.setdefault(kind.__module__, types.ModuleType(kind.__module__)), kind.__name__, kind)
    with mock.patch.dict(sys.modules, modules):
        return pickle.dumps({"protocol_version": version, "__oneflow__": None, "data": obj}, protocol)


def inline(array, kind=Tensor, named=None):
    return kind({"data": array, "dtype": dtype(TYPES[named or array.dtype.name][1]), "device": "cpu"})


def external(folder, name, array, kind=Tensor, named=None):
    (folder / name).mkdir(parents=True)
    (folder / name / "out").write_bytes(np.ascontiguousarray(array).tobytes())
    dims = "".join(f"  dim: {size}\n" for size in array.shape)
    (folder / name / "meta").write_text(f"shape {{\n{dims}}}\ndata_type: {TYPES[named or array.dtype.name][0]}\n")
    return kind({"path": name})
