"""A user's own COCO-format set, through `Detection` and `examples/detect.py`."""

import json
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

import fluvial as flow
from fluvial.models import DETR, DETRConfig, DETROutput, detr_input
from fluvial.trainer.tasks import Detection, detection

OBJECTS = [
    {"id": 1, "image_id": 0, "category_id": 7, "bbox": [0, 0, 20, 20]},
    {"id": 2, "image_id": 0, "category_id": 40, "bbox": [20, 20, 20, 20]},
]
CATEGORIES = [{"id": 40, "name": "dog"}, {"id": 7, "name": "cat"}]


def task_with(folder, **changes):
    """`changes` are to the held-out file."""
    Image.new("L", (40, 40)).save(folder / "a.png")
    content = {"images": [{"id": 0, "file_name": "a.png"}], "annotations": OBJECTS, "categories": CATEGORIES}
    (folder / "train.json").write_text(json.dumps(content))
    (folder / "held_out.json").write_text(json.dumps(content | changes))
    return Detection(folder, folder / "train.json", None, folder / "held_out.json", size=32)


def flawless(images, padding):
    boxes = flow.tensor([[[[0.25, 0.25, 0.5, 0.5], [0.75, 0.75, 0.5, 0.5]]]])
    return DETROutput(9 * flow.eye(2, 3)[None, None], boxes)


@pytest.mark.parametrize(
    "changes",
    [
        {"annotations": [one | {"id": n} for n, one in enumerate(OBJECTS)]},
        {"annotations": [one | {"id": 5} for one in OBJECTS]},
        {"annotations": [one | {"area": None, "iscrowd": None} for one in OBJECTS]},
        {"categories": []},
        {"annotations": [one | {"category_id": float(one["category_id"])} for one in OBJECTS]},
    ],
    ids=["ids from 0", "shared ids", "nulls", "no categories", "ids with a point"],
)
def test_flawless_detections_score_one(changes, tmp_path):
    task = task_with(tmp_path, **changes)
    assert task.evaluate(flawless, [task.collate([task.eval_set[0]])])["mAP"] == pytest.approx(1)


@pytest.mark.parametrize(
    "changes,message",
    [
        ({"annotations": [OBJECTS[0] | {"bbox": [1, 2, 3]}]}, "annotation 1 of .*held_out.json"),
        ({"annotations": [OBJECTS[0] | {"iscrowd": "0"}]}, "held_out.json has a string for iscrowd"),
        ({"annotations": [OBJECTS[0] | {"category_id": "7"}]}, "integer category_id"),
        ({"annotations": []}, "no objects"),
        ({"categories": [{"id": 7, "name": "dog"}]}, "'dog' has the id 7 .* but 40"),
        ({"images": [{"id": 0, "file_name": "gone.png"}]}, "missing, such as .*gone.png"),
    ],
)
def test_a_bad_set_is_refused_before_training(changes, message, tmp_path):
    with pytest.raises((FileNotFoundError, ValueError), match=message):
        task_with(tmp_path, **changes)


@pytest.mark.parametrize("mode", ["L", "P", "CMYK", "RGBA"])
def test_any_photo_becomes_an_input(mode):
    white = Image.new("RGB", (6, 4), "white")
    assert flow.equal(detr_input(white.convert(mode), 8), detr_input(white, 8))


def test_a_size_or_threshold_out_of_range_is_refused():
    with pytest.raises(ValueError, match="`size` must be positive"):
        detr_input(Image.new("RGB", (6, 4)), 0)
    with pytest.raises(ValueError, match="from 0 to 1, but is 90"):
        flawless(None, None).detections([(4, 4)], threshold=90)


def test_detect_names_the_classes_of_a_fine_tuned_model(tmp_path, monkeypatch, capsys):
    def small(name, classes):
        return DETR(DETRConfig(classes or 91, 1, 18, 1, 1, 2, 8, 8)).eval()

    task_with(tmp_path)
    weights = small(None, 2).state_dict() | {"classifier.bias": flow.tensor([0.0, 50, 0])}
    flow.parallel.save({"model": weights}, tmp_path / "best")
    monkeypatch.setattr(flow.models, "load_detr", small)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", ["detect.py", "a.png", "--size", "32", "--weights", "best", "--annotations", "train.json"]
    )
    runpy.run_path(str(Path(__file__).parents[1] / "examples/detect.py"), run_name="__main__")
    assert capsys.readouterr().out.startswith("dog 1.0000") and Image.open("a.detected.png").size == (40, 40)


def test_ids_beyond_a_kept_head_and_a_file_without_weights_are_refused(tmp_path, monkeypatch):
    flow.save(flow.ones(1), tmp_path / "other.pth")
    with pytest.raises(ValueError, match="other.pth is not a DETR checkpoint"):
        flow.models.load_detr(tmp_path / "other.pth")
    task_with(tmp_path)
    monkeypatch.setattr(detection, "load_detr", lambda *_, **__: DETR(DETRConfig(40, 1, 18, 1, 1, 2, 8, 8)))
    with pytest.raises(ValueError, match="id 40 is beyond the 40 classes"):
        Detection(tmp_path, tmp_path / "train.json", new_head=False).model(flow.parallel.ParallelPlan())
