import gzip
import json
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from pycocotools.cocoeval import COCOeval

import fluvial as flow
from fluvial.utils.data import DataLoader
from fluvial.vision import datasets
from fluvial.vision import transforms as T


def write_photo(path, orientation=1, mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.linear_gradient("L").resize((8, 6)).convert(mode).save(path, exif=exif)


def test_image_folder_finds_photos_and_skips_litter(tmp_path):
    for name in "dog/b.JPG", "dog/a/z.png", "chat é/c.Jpeg", ".ipynb_checkpoints/d.png":
        write_photo(tmp_path / name, mode="L")
    for name in "dog/._b.JPG", "dog/Thumbs.db", "notes.txt":
        (tmp_path / name).write_text("not a photo")
    (tmp_path / "dog/a/loop").symlink_to(tmp_path / "dog")
    data = pickle.loads(pickle.dumps(datasets.ImageFolder(tmp_path, T.ToTensor(), float)))
    assert data.class_to_idx == {"chat é": 0, "dog": 1}
    assert data.samples == [
        (f"{tmp_path}/{name}", "dog" in name) for name in ("chat é/c.Jpeg", "dog/b.JPG", "dog/a/z.png")
    ]
    images, labels = next(iter(DataLoader(data, 3)))
    assert images.shape == (3, 3, 6, 8) and labels.is_floating_point() and labels.tolist() == [0, 1, 1]
    assert datasets.ImageFolder(tmp_path, is_valid_file=lambda path: "z.png" in path, allow_empty=True).targets == [1]


def test_image_folder_explains_a_wrong_layout(tmp_path):
    with pytest.raises(FileNotFoundError, match="no class folders"):
        datasets.ImageFolder(tmp_path)
    (tmp_path / "cat").mkdir()
    with pytest.raises(FileNotFoundError, match="cat.*allow_empty"):
        datasets.ImageFolder(tmp_path)
    with pytest.raises(ValueError, match="exactly one"):
        datasets.DatasetFolder(tmp_path, str)


def test_workers_draw_different_crops_that_a_seed_repeats(tmp_path):
    (tmp_path / "a").mkdir()
    for index in range(2):
        Image.linear_gradient("L").save(tmp_path / f"a/{index}.png")
    data = datasets.ImageFolder(tmp_path, T.Compose([T.RandomCrop(1), T.PILToTensor()]))

    def epoch():
        flow.manual_seed(1)
        return [images.max().item() for images, _ in DataLoader(data, num_workers=2)]

    first = epoch()
    assert first[0] != first[1] and epoch() == first


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


DIGITS, LABELS = np.arange(24, dtype=np.uint8).reshape(2, 3, 4), np.array([7, 9], np.uint8)


@pytest.mark.parametrize(
    ("pattern", "pack"),
    [
        ("train-{}-idx{}-ubyte", bytes),
        ("FashionMNIST/raw/train-{}-idx{}-ubyte.gz", gzip.compress),
        ("train-{}-idx{}-ubyte.gz", bytes),
        ("train-{}.idx{}-ubyte", bytes),
    ],
)
def test_idx_files_are_read_in_each_usual_form(tmp_path, pattern, pack):
    (tmp_path / "FashionMNIST/raw").mkdir(parents=True)
    for kind, array in ("images", DIGITS), ("labels", LABELS):
        (tmp_path / pattern.format(kind, array.ndim)).write_bytes(pack(idx(array)))
    data = datasets.FashionMNIST(tmp_path)
    assert data.data.tolist() == DIGITS.tolist() and data.targets.dtype is flow.int64
    assert [(np.asarray(image).tolist(), label) for image, label in data] == list(zip(DIGITS.tolist(), [7, 9]))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        idx(DIGITS)[:-1],
        idx(DIGITS[:1]),
        idx(DIGITS.ravel()),
        gzip.compress(idx(DIGITS))[:-4],
        struct.pack(">4I", 0x803, 1 << 20, 28, 28),
        gzip.compress(idx(DIGITS) + bytes(1 << 24), 1),
    ],
    ids=["empty", "short", "too few", "flat", "short gzip", "false length", "overlong"],
)
def test_a_damaged_idx_file_is_named_and_takes_no_memory(tmp_path, content):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(content)
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(LABELS))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="t10k-images-idx3-ubyte"):
            datasets.MNIST(tmp_path, train=False)
        assert tracemalloc.get_traced_memory()[1] < 1 << 23
    finally:
        tracemalloc.stop()


def test_missing_idx_files_are_not_downloaded(tmp_path):
    with pytest.raises(NotImplementedError, match="MNIST/raw"):
        datasets.MNIST(tmp_path, download=True)
    with pytest.raises(RuntimeError, match="train-images-idx3-ubyte"):
        datasets.MNIST(tmp_path)


ANNOTATIONS = [
    {"id": 1, "image_id": 9, "category_id": 3, "bbox": [1, 1, 4, 3], "area": 12, "iscrowd": 0},
    {"id": 2, "image_id": 9, "category_id": 3, "bbox": [5, 0, 3, 6], "area": 18, "iscrowd": 1},
]


def coco(folder, encoding="utf-8", **record):
    images = [{"id": 9, "file_name": "été\\a.JPG", **record}, {"id": 2, "file_name": "b.png"}]
    content = {"info": {}, "images": images, "annotations": ANNOTATIONS, "categories": [{"id": 3, "name": "café"}]}
    (folder / "a.json").write_text(json.dumps(content, ensure_ascii=False, indent=1), encoding, newline="\r\n")
    return datasets.CocoDetection(folder, folder / "a.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_keeps_crowds_and_empty_images(tmp_path, capsys, encoding):
    write_photo(tmp_path / "été/a.JPG", mode="CMYK"), write_photo(tmp_path / "b.png", mode="P")
    data = coco(tmp_path, encoding, width=8, height=6)
    data[1][1][0]["bbox"][0] = 99
    assert [(image.mode, target) for image, target in data] == [("RGB", []), ("RGB", ANNOTATIONS)]
    assert data.coco.cats[3]["name"] == "café" and capsys.readouterr().out == ""


def test_coco_asks_for_unicode(tmp_path):
    with pytest.raises(ValueError, match="a.json.*Save it as UTF-8"):
        coco(tmp_path, "cp1252")


def test_coco_serves_pycocotools_evaluation(tmp_path):
    truth = coco(tmp_path).coco
    found = truth.loadRes([{"image_id": 9, "category_id": 3, "bbox": [1, 1, 4, 3], "score": 1.0}])
    evaluation = COCOeval(truth, found, "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_coco_turns_a_photo_the_way_it_was_labelled(tmp_path):
    write_photo(tmp_path / "été/a.JPG", orientation=6)
    assert coco(tmp_path)[1][0].size == coco(tmp_path, width=6, height=8)[1][0].size == (6, 8)
    assert coco(tmp_path, width=8, height=6)[1][0].size == (8, 6)
    with pytest.raises(ValueError, match=r"a.JPG.*\(16, 12\)"):
        coco(tmp_path, width=16, height=12)[1]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('{"images": [', "column 13"),
        ("[]", '"images"'),
        ('{"images": [{"id": 1}]}', "file_name"),
        ('{"images": [{"id": 1}, {"id": 1}]}', "same id"),
        ('{"images": [{"id": 1, "file_name": "a", "width": NaN}]}', "width or height of image 1"),
        ('{"images": [], "annotations": [{"id": 1}]}', "image_id"),
        ('{"images": [{"id": 1, "file_name": "a"}], "annotations": [{"id": 1, "image_id": "1"}]}', "'1'"),
    ],
)
def test_a_bad_annotation_file_is_named(tmp_path, content, reason):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(ValueError, match=f"bad.json.*{reason}"):
        datasets.CocoDetection(tmp_path, tmp_path / "bad.json")
