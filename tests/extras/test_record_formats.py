"""OFRecord, OneRec, Megatron and COCO files, and tensor buffers."""

import struct

import numpy as np
import pytest
import xxhash

import fluvial as flow
from fluvial import nn
from fluvial.extras import data
from tests.extras.record_files import coco, ids, megatron, ofrecord, onerec


def test_tensor_buffers():
    x = flow.arange(120).view(4, 5, 6)
    assert flow.tensor_to_tensor_buffer(x, 2).shape == (4,)
    buffer = flow.tensor_to_tensor_buffer(x, 1)
    assert buffer.dtype is flow.tensor_buffer and len(buffer.numpy()) == 20
    assert flow.tensor_buffer_to_tensor(buffer, flow.int64, (6,)).equal(x)
    x.zero_()
    assert buffer.numpy()[1].tolist() == list(range(6, 12))
    ragged = flow.gen_tensor_buffer((2,), [(1, 2), (3,)], [5.0, 7.0])
    parts = flow.tensor_buffer_to_list_of_tensors(ragged, [(1, 2), (3,)], [flow.float32] * 2)
    assert [part.tolist() for part in parts] == [[[5, 5]], [7, 7, 7]]
    with pytest.raises(RuntimeError, match=r"element 1 is float32 of shape \[3\]"):
        flow.tensor_buffer_to_tensor(ragged, flow.float32, (1, 2))


def test_ofrecord_bytes_and_part_names(tmp_path):
    with data.OFRecordWriter(tmp_path / "part-00000") as writer:
        writer.write({"x": np.int32([1, 2])})
    assert (tmp_path / "part-00000").read_bytes() == struct.pack("<q", 13) + bytes.fromhex("0a0b0a0178120622040a020102")
    assert nn.OFRecordRawDecoder("x", (2,), flow.int32)(nn.OFRecordReader(tmp_path, 1, 1, "part-", 5)()).tolist() == [
        [1, 2]
    ]


def test_ofrecord_features(tmp_path):
    features = {"f": np.float32([0.5, 2]), "d": 1 / 3, "i": np.int32([-1]), "l": 2**40, "b": b"\x01\xff", "none": []}
    batch = nn.OFRecordReader(ofrecord(tmp_path, 2, **features))()

    def raw(name, *arguments, **options):
        return nn.OFRecordRawDecoder(name, *arguments, **options)(batch).tolist()[0]

    assert [raw("d", (), flow.float64), raw("i", (), flow.float32), raw("l", (), flow.int64)] == [1 / 3, -1, 2**40]
    assert raw("b", (2,), flow.int32) == [1, -1] and raw("b", (2,), flow.uint8) == [1, 255]
    assert raw("f", (1,), flow.float32, truncate=True) == [0.5] and raw("none", (1,), flow.int8, truncate=True) == [0]
    assert raw("f", (3, 1), flow.float32, dim1_varying_length=True) == [[0.5], [2], [0]]
    with pytest.raises(RuntimeError, match="offset 0 of .*part-0.* has 2 values"):
        raw("f", (1,), flow.float32, dim1_varying_length=True)
    with pytest.raises(RuntimeError, match="no feature 'typo'"):
        raw("typo", (), flow.float32)
    with pytest.raises(RuntimeError, match="not one string of bytes"):
        nn.OFRecordBytesDecoder("f")(batch)
    with pytest.raises(OSError, match="offset 0 of .*part-0.* as an image"):
        nn.OFRecordImageDecoder("b")(batch)


@pytest.mark.parametrize(
    "options", [{}, {"random_shuffle": True, "shuffle_buffer_size": 4}, {"shuffle_after_epoch": True}]
)
def test_each_epoch_has_each_record_once(tmp_path, options):
    reader = nn.OFRecordReader(ofrecord(tmp_path, 3, 0, 4, 1, 2), 4, 5, **options)
    epochs = np.reshape([ids(reader()).tolist() for _ in range(10)], (4, 10))
    assert (np.sort(epochs) == np.arange(10)).all() and (epochs != np.arange(10)).any() == bool(options)


def test_a_position_in_other_files_is_refused(tmp_path):
    state = nn.OFRecordReader(ofrecord(tmp_path, 3)).state_dict()
    with pytest.raises(RuntimeError, match="sizes have changed"):
        nn.OFRecordReader(ofrecord(tmp_path, 4)).load_state_dict(state)


@pytest.mark.parametrize("kind", ["ofrecord", "onerec"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:3], lambda b: b[:-1], lambda b: b"\x7f" * 16 + b[16:], lambda b: b[:-14] + b"\xff" * 14]
)
def test_damage_is_reported_at_its_record(tmp_path, kind, damage):
    path = ofrecord(tmp_path, 2) / "part-0" if kind == "ofrecord" else onerec(tmp_path, 2)[0]
    content = path.read_bytes()
    path.write_bytes(content[: (half := len(content) // 2)] + damage(content[half:]))
    reader = nn.OFRecordReader(tmp_path) if kind == "ofrecord" else nn.OneRecReader([path])
    assert ids(reader()).tolist() == [0]
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"{path.name}' is damaged at offset {half}:"):
            reader()


def test_a_onerec_frame(tmp_path):
    frame = onerec(tmp_path, 1, abc=np.int8([1]))[0].read_bytes()
    magic, zero, length = struct.unpack_from("<8sii", frame)
    assert (magic, zero, frame[28:32], len(frame)) == (b"^ONEREC$", 0, b"1REC", 32 + -(-length // 8) * 8)
    assert frame[16:24] == xxhash.xxh64_intdigest(frame[:16]).to_bytes(8, "big")
    assert frame[-8:] == xxhash.xxh64_intdigest(frame[24 : 24 + length]).to_bytes(8, "big")


@pytest.mark.parametrize("name", ["int8", "int16", "int32", "int64", "float32", "float64"])
def test_onerec_decoding(tmp_path, name):
    with data.OneRecWriter(tmp_path / "a") as writer:
        for count in 2, 4:
            writer.write({"x": np.arange(1, count + 1, dtype=name)})
    batch, dtype = nn.OneRecReader([tmp_path / "a"], 2, verify_example=name == "int8")(), getattr(flow, name)
    assert data.OneRecDecoder("x", dtype, (5,), batch_padding=[5])(batch).tolist() == [[1, 2, 0, 0, 0], [1, 2, 3, 4, 0]]
    pairs = data.OneRecDecoder("x", dtype, (8, 2), True, (-1, 2), (-1, 0))(batch)
    assert pairs.dtype == dtype and pairs.tolist() == [[[1, 2], [0, 0]], [[1, 2], [3, 4]]]
    for options in {}, {"is_dynamic": True}, {"batch_padding": [3]}:
        with pytest.raises(RuntimeError, match="does not fit"):
            data.OneRecDecoder("x", dtype, (4,), **options)(batch)
    with pytest.raises(RuntimeError, match=f"holds {name}"):
        data.OneRecDecoder("x", flow.uint8, (4,))(batch)


def test_onerec_shuffles_whole_batches(tmp_path):
    reader = nn.OneRecReader(onerec(tmp_path, 7, 13), 2, True, "batch")
    batches, in_order = [ids(reader()).tolist() for _ in range(10)], np.arange(20).reshape(10, 2).tolist()
    assert sorted(batches) == in_order != batches


@pytest.mark.parametrize("samples", [4, 5])
def test_megatron_samples_cross_documents_and_epochs(tmp_path, samples):
    prefix = megatron(tmp_path, [[1, 2, 3], [4, 5, 6, 7]], flow.uint16)
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ2i2q3q", 1, 8, 2, 3, 3, 4, 0, 6, 0, 1, 2)
    assert (tmp_path / "text.idx").read_bytes() == index
    reader = nn.GPTIndexedBinDataReader(prefix, 3, samples, 4, shuffle=False)
    assert reader().tolist() == [[1, 2, 3, 4], [4, 5, 6, 7], [7, 1, 2, 3], [3, 4, 5, 6]]
    with pytest.raises(IndexError, match="num_samples"):
        reader()


@pytest.mark.parametrize("length", [1, 7, 300])
def test_megatron_samples_tile_the_stream(tmp_path, length):
    lengths = np.random.default_rng(0).integers(0, 6, 500)
    tokens = np.arange(lengths.sum())
    prefix = megatron(tmp_path, np.split(tokens, np.cumsum(lengths)[:-1]))
    count = (len(tokens) - 1) // length
    plain = nn.GPTIndexedBinDataReader(prefix, length, count, count, shuffle=False)().numpy()
    assert (plain == np.arange(count)[:, None] * length + np.arange(length + 1)).all()
    # One sample more needs a second epoch, which is kept apart: the first still shows no token twice.
    shuffled = nn.GPTIndexedBinDataReader(prefix, length, count + 1, count)().numpy()
    assert len(np.unique(shuffled[:, :-1])) == count * length and (np.diff(shuffled) != 1).any()
    assert len(set(shuffled[:, -1]) - set(shuffled[:, 0])) == 1


def test_megatron_splits_round_to_even(tmp_path):
    prefix = megatron(tmp_path, [[id] * 3 for id in range(10)])
    for index, wanted in enumerate([{0, 1}, {2, 3, 4, 5, 6}, {7, 8}]):
        reader = nn.GPTIndexedBinDataReader(prefix, 30, 1, 1, split_sizes=[1, 2, 1], split_index=index)
        assert set(reader().tolist()[0]) == wanted


def test_megatron_faults(tmp_path):
    with pytest.raises(ValueError, match="wider dtype"):
        megatron(tmp_path, [[1], [300]], flow.uint8)
    assert not (tmp_path / "text.idx").exists()
    prefix = megatron(tmp_path, [[1, 2], [300] * 5000])
    with pytest.raises(RuntimeError, match="wider dtype"):
        nn.GPTIndexedBinDataReader(prefix, 3, 1, 1, flow.int8)()
    reader = nn.GPTIndexedBinDataReader(prefix, 3, 9, 9)
    (tmp_path / "text.bin").write_bytes(bytes(8))
    with pytest.raises(RuntimeError, match="text.bin' is damaged at offset 8"):
        reader()
    with pytest.raises(RuntimeError, match="text.idx' is damaged at offset 38: document 1 .*text.bin"):
        nn.GPTIndexedBinDataReader(prefix, 3, 1, 1)


def test_coco_targets(tmp_path):
    objects = [
        {"image_id": 0},
        {"image_id": 0, "bbox": [25, 2, 4, 5]},  # outside the image
        {"image_id": 0, "bbox": [15, 6, 9, 9], "category_id": 10, "segmentation": [[0, 0, 2, 0, 0, 2]] * 2},
        {"image_id": 0, "iscrowd": 1},
        {"image_id": 1, "bbox": [1, 1, 1, 9]},
        {"image_id": 2, "keypoints": [1, 1, 2] * 9},
    ]
    files = coco(tmp_path, [(10, 20)] * 4, objects)
    file, id, size, boxes, labels, points, index = (part.numpy()[1] for part in nn.COCOReader(*files, 2, False)())
    assert (file.tobytes(), id, size.tolist()) == (b"file 0", 0, [10, 20])
    assert boxes.tolist() == [[1, 2, 4, 6], [15, 6, 19, 9]] and labels.tolist() == [2, 1] and points.shape == (10, 2)
    assert index.tolist() == [[i, 0, 0] for i in range(4)] + [[i, polygon, 1] for polygon in (0, 1) for i in range(3)]
    everything = nn.COCOReader(*files, 4, False, remove_images_without_annotations=False)()
    assert everything[1].tolist() == [0, 1, 2, 3] and everything[3].numpy()[3].shape == (0, 4)
    files[0].write_text('{"images": [')
    with pytest.raises(RuntimeError, match="all.json' is damaged at offset 12"):
        nn.COCOReader(*files, 1)


def test_coco_numbers_in_other_spellings(tmp_path):
    files = coco(tmp_path, [(10.0, 20.0)])
    assert nn.COCOReader(*files, 1)()[2].tolist() == [[10, 20]]
    with pytest.raises(RuntimeError, match="all.json.*iscrowd must be the number"):
        nn.COCOReader(*coco(tmp_path, [(10, 20)], [{"image_id": 0, "iscrowd": "0"}]), 1)


@pytest.mark.parametrize("name", ["/", "\\ud800", "a\\u0000"])
def test_coco_names_that_no_file_can_have(name, tmp_path):
    annotations, folder = coco(tmp_path, [(10, 20)], [{"image_id": 0, "id": 1}])
    annotations.write_text(annotations.read_text().replace("0.jpg", name))
    with pytest.raises(RuntimeError, match="all.json"):
        nn.COCOReader(annotations, folder, 1)
    with pytest.raises(ValueError, match="all.json"):
        flow.vision.datasets.CocoDetection(folder, annotations)


def test_coco_groups_by_aspect_ratio(tmp_path):
    reader = nn.COCOReader(*coco(tmp_path, [(10, 20), (20, 10)] * 4 + [(10, 20)]), 2, shuffle=False)
    batches = [ids(reader()).tolist() for _ in range(9)]
    assert batches == [[0, 2], [1, 3], [4, 6], [5, 7], [8, 0], [1, 3], [2, 4], [5, 7], [6, 8]]
