"""Fine-tuning DETR on photos with boxes in COCO's format."""

from __future__ import annotations

import contextlib
import copy
import io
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


class _Sample(NamedTuple):
    image: Tensor
    target: dict[str, Any]


class _Photos(Sequence[_Sample]):
    """For training, augmented and with their objects. For evaluation, with their ids and sizes."""

    def __init__(self, folder: str, annotations: str, size: int, is_for_training: bool) -> None:
        self.source, self.size, self.is_for_training = CocoDetection(folder, annotations), size, is_for_training
        self.labels: dict[int, int] = {}  # by category id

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
        self.pretrained, self.new_head, self.dropout, self.criterion = pretrained, new_head, dropout, DETRLoss()
        self.train_set = photos = _Photos(train_images, train_annotations, size, True)
        coco = photos.source.coco
        used = sorted({*coco.cats, *(one["category_id"] for one in coco.anns.values())})
        if not used:
            raise ValueError(f"Detection: {train_annotations} has no categories.")
        self.category_ids = used if new_head else list(range(used[-1] + 1))
        photos.labels = {category: label for label, category in enumerate(self.category_ids)}
        if eval_annotations is not None:
            self.eval_set = self._held_out = _Photos(eval_images or train_images, eval_annotations, size, False)

    def model(self, plan: ParallelPlan) -> DETR:
        classes = len(self.category_ids) if self.new_head else None
        return load_detr(self.pretrained, classes=classes, dropout=self.dropout).parallelize(plan)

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
        return _precisions(self._held_out.source.coco, results)


def _precisions(truth: Any, results: list[dict[str, Any]]) -> dict[str, float]:
    from pycocotools.cocoeval import COCOeval

    if not results:  # pycocotools would raise
        return dict.fromkeys(_METRICS, 0.0)
    truth = copy.deepcopy(truth)
    for one in truth.anns.values():  # it insists on what many tools leave out
        one.setdefault("iscrowd", 0)
        one.setdefault("area", one["bbox"][2] * one["bbox"][3])
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        for stage in evaluation.evaluate, evaluation.accumulate, evaluation.summarize:
            stage()
    return dict(zip(_METRICS, evaluation.stats.tolist()))
