"""Fine-tuning DETR on photos with boxes in COCO's format."""

from __future__ import annotations

import contextlib
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import fluvial as flow
from fluvial import Tensor
from fluvial.models import DETR, DETRLoss, detr_input, load_detr, pad_images
from fluvial.models.detr.photos import Scene
from fluvial.parallel import ParallelPlan
from fluvial.trainer.task import Task
from fluvial.vision.datasets import CocoDetection
from fluvial.vision.ops import box_convert

_METRICS = "mAP", "AP50", "AP75"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _is_box(box: Any) -> bool:
    return isinstance(box, list) and len(box) == 4 and all(map(_is_number, box)) and min(box[2:]) >= 0


def _check_set(source: CocoDetection, file: str) -> None:
    """Beforehand, since a run may take hours to reach a bad record."""
    coco = source.coco
    for one in coco.dataset.get("annotations", ()):
        if not _is_box(one.get("bbox")) or not _is_number(one.get("category_id")) or one["category_id"] % 1:
            raise ValueError(
                f"Detection: annotation {one['id']} of {file} needs an integer category_id and a bbox of [left, top,"
                f" width, height], but has {one.get('category_id')!r} and {one.get('bbox')!r}."
            )
        if isinstance(one.get("iscrowd"), str):  # "0" would count as true
            raise ValueError(f"Detection: annotation {one['id']} of {file} has a string for iscrowd. Write 0 or 1.")
    if missing := [path for id in source.ids if not (path := source._path_of(id)).is_file()]:
        raise FileNotFoundError(f"Detection: {len(missing)} of the photos in {file} are missing, such as {missing[0]}.")


def _check_same_categories(training: Any, held_out: Any, file: str) -> None:
    """Some tools number each file's categories afresh, which would spoil the score without a sign."""
    ids = {one["name"]: id for id, one in training.cats.items() if "name" in one}
    for id, one in held_out.cats.items():
        if one.get("name") in ids and training.cats.get(id, {}).get("name") != one["name"]:
            raise ValueError(
                f"Detection: {one['name']!r} has the id {id} in {file}, but {ids[one['name']]} in the training set."
                " Give each category one id."
            )


class _Sample(NamedTuple):
    image: Tensor
    target: dict[str, Any]


class _Photos(Sequence[_Sample]):
    """For training, augmented and with their objects. For evaluation, with their ids and sizes."""

    def __init__(self, folder: str, annotations: str, size: int, is_for_training: bool) -> None:
        self.source, self.size, self.is_for_training = CocoDetection(folder, annotations), size, is_for_training
        self.labels: dict[int, int] = {}  # by category id
        _check_set(self.source, annotations)

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: Any) -> Any:
        photo, objects = self.source[index]
        if not self.is_for_training:
            return _Sample(detr_input(photo, self.size), {"id": self.source.ids[index], "size": photo.size[::-1]})
        objects = [one for one in objects if not one.get("iscrowd")]
        boxes = box_convert(
            flow.tensor([one["bbox"] for one in objects], dtype=flow.float32).view(-1, 4), "xywh", "xyxy"
        )
        labels = flow.tensor([self.labels[one["category_id"]] for one in objects], dtype=flow.int64)
        scene = Scene(photo, boxes / flow.tensor(photo.size * 2), labels)
        return _Sample(*scene.cropped(0, 0, *photo.size).augmented(self.size))


class Detection(Task):
    """A `pretrained` DETR gets a new classifier for the training set's categories, in the order of their ids.

    With `new_head=False` it keeps its own, whose classes are then taken for category ids.
    `size` is the photos' short side.

    >>> Detection("photos", "train.json", "photos", "held_out.json", size=320)  # doctest: +SKIP
    """

    metrics = _METRICS

    def __init__(
        self,
        train_images: str,
        train_annotations: str,
        eval_images: str | None = None,
        eval_annotations: str | None = None,
        pretrained: str = "facebook/detr-resnet-50",
        new_head: bool = True,
        size: int = 800,
        dropout: float = 0.1,
    ) -> None:
        if size < 32:
            raise ValueError(f"Detection: `size` must be at least 32, but is {size}.")
        if eval_images is not None and eval_annotations is None:
            raise ValueError("Detection: `eval_images` needs `eval_annotations` too.")
        self.pretrained, self.new_head, self.dropout, self.criterion = pretrained, new_head, dropout, DETRLoss()
        self.train_set = photos = _Photos(train_images, train_annotations, size, True)
        used = photos.source.category_ids()
        if not used:
            raise ValueError(f"Detection: {train_annotations} has no categories.")
        self.category_ids = used if new_head else list(range(int(used[-1]) + 1))
        photos.labels = {category: label for label, category in enumerate(self.category_ids)}
        if eval_annotations is not None:
            self.eval_set = self._held_out = _Photos(eval_images or train_images, eval_annotations, size, False)
            truth = self._held_out.source.coco
            _check_same_categories(photos.source.coco, truth, eval_annotations)
            if all(one.get("iscrowd") for id in truth.imgs for one in truth.imgToAnns.get(id, ())):
                raise ValueError(f"Detection: {eval_annotations} has no objects, so mAP means nothing on it.")

    def model(self, plan: ParallelPlan) -> DETR:
        classes = len(self.category_ids) if self.new_head else None
        model = load_detr(self.pretrained, classes=classes, dropout=self.dropout)
        if len(self.category_ids) > model.config.classes:
            raise ValueError(
                f"Detection: the category id {self.category_ids[-1]} is beyond the {model.config.classes} classes of"
                f" {self.pretrained}. Set `new_head` to true."
            )
        return model.parallelize(plan)

    def collate(self, samples: list[_Sample]) -> tuple[Tensor, Tensor, list[dict[str, Any]]]:
        return *pad_images([sample.image for sample in samples]), [sample.target for sample in samples]

    def loss(self, model: DETR, batch: Any) -> dict[str, Tensor]:
        return self.criterion(model(*batch[:2]), batch[2])

    def evaluate(self, model: DETR, batches: Iterable[Any]) -> dict[str, float]:
        results = []
        for images, padding, targets in batches:
            for target, found in zip(targets, model(images, padding).detections([x["size"] for x in targets])):
                boxes = box_convert(found.boxes, "xyxy", "xywh").tolist()
                for score, label, box in zip(found.scores.tolist(), found.labels.tolist(), boxes):
                    category = self.category_ids[label] if self.new_head else label
                    results.append({"image_id": target["id"], "category_id": category, "bbox": box, "score": score})
        return _precisions(self._held_out.source, results)


def _precisions(source: CocoDetection, results: list[dict[str, Any]]) -> dict[str, float]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    if not results:  # pycocotools would raise
        return dict.fromkeys(_METRICS, 0.0)
    # It insists on what many tools leave out, takes the id 0 for "no match", and confuses objects that share an id.
    objects = [
        one | {"id": number, "iscrowd": one.get("iscrowd") or 0, "area": one["bbox"][2] * one["bbox"][3]}
        for number, one in enumerate(source.coco.dataset["annotations"], 1)
    ]
    truth, categories = COCO(), [{"id": id} for id in source.category_ids()]
    truth.dataset = {"info": {}} | source.coco.dataset | {"annotations": objects, "categories": categories}
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        for stage in evaluation.evaluate, evaluation.accumulate, evaluation.summarize:
            stage()
    return dict(zip(_METRICS, evaluation.stats.tolist()))
