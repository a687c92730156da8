"""Batches of images with their boxes and polygons, from COCO's JSON format."""

from __future__ import annotations

import collections
import json
import os
import pathlib
from typing import Any, NamedTuple

import numpy as np

from fluvial.extras.data import checks
from fluvial.extras.data.buffers import assembled, dense_like
from fluvial.extras.data.readers import Reader, Share
from fluvial.extras.data.seeds import random_at
from fluvial.ir import dtypes

_FEWEST_KEYPOINTS = 10
_SIGNS_OF_DAMAGE = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


class _Image(NamedTuple):
    id: int
    file_name: str
    height: int
    width: int
    objects: list[dict[str, Any]]


def _malformed(path: str, where: str, fault: Exception) -> Exception:
    reason = f"{fault} is missing" if isinstance(fault, KeyError) else fault
    return RuntimeError(f"COCOReader: {path!r} is not valid COCO, in {where}: {reason}.")


def _is_annotated(objects: list[dict[str, Any]]) -> bool:
    if not any(min(each["bbox"][2:]) > 1 for each in objects):
        return False
    visible = sum(flag > 0 for each in objects for flag in each.get("keypoints", [])[2::3])
    return "keypoints" not in objects[0] or visible >= _FEWEST_KEYPOINTS


def _whole(number: Any) -> Any:
    """Tables of floats write 12 as 12.0."""
    return int(number) if type(number) is float and number.is_integer() else number


def _image(record: dict[str, Any], objects: dict[int, list[dict[str, Any]]]) -> _Image:
    name, (id, height, width) = record["file_name"], (_whole(record[key]) for key in ("id", "height", "width"))
    if {type(id), type(height), type(width)} != {int} or abs(id) >= 2**63 or not min(height, width) > 0:
        raise ValueError(f"image {id!r} needs a whole number for an id, and has the size {width!r}x{height!r}")
    if (
        max(height, width) >= 2**31
        or b"\0" in os.fsencode(name)
        or os.path.isabs(name)
        or ".." in pathlib.PurePath(name).parts
    ):
        raise ValueError(f"image {id} is too large, or its file {name!r} is not inside the folder of images")
    return _Image(id, name, height, width, objects[id])


def _read_annotations(path: str, keeps_all: bool) -> tuple[list[_Image], dict[Any, int]]:
    """The images in order of id, and each category's label."""
    content = pathlib.Path(path).read_bytes()
    try:
        dataset, objects = json.loads(content), collections.defaultdict(list)
        for annotation in dataset.get("annotations", []):
            if isinstance(annotation.get("iscrowd"), str):  # "0" would count as true
                raise ValueError(f"iscrowd must be the number 0 or 1, but is {annotation['iscrowd']!r}")
            if not annotation.get("iscrowd"):
                objects[annotation["image_id"]].append(annotation)
        images = sorted((_image(record, objects) for record in dataset["images"]), key=lambda image: image.id)
        if len({image.id for image in images}) < len(images):
            raise ValueError("two images have the same id")
        labels = {id: label for label, id in enumerate(sorted({each["id"] for each in dataset["categories"]}), 1)}
        return [image for image in images if keeps_all or _is_annotated(image.objects)], labels
    except json.JSONDecodeError as fault:
        raise checks.damaged(path, len(fault.doc[: fault.pos].encode(errors="replace")), fault.msg) from None
    except UnicodeDecodeError as fault:
        raise checks.damaged(path, fault.start, fault.reason) from None
    except _SIGNS_OF_DAMAGE as fault:
        raise _malformed(path, "its lists of images, annotations and categories", fault) from None


def _targets(image: _Image, label_of: dict[Any, int]) -> tuple[np.ndarray, ...]:
    """Boxes, labels, points and their index. An object whose box is empty once clipped is left out of all four."""
    boxes, labels, points, index = list[Any](), [], [np.empty((0, 2), np.float32)], list[tuple[int, int, int]]()
    for annotation in image.objects:
        x, y, width, height = map(float, annotation["bbox"])
        corners = np.array([x, y, x + max(width - 1, 0), y + max(height - 1, 0)])
        box = corners.clip(0, [image.width - 1, image.height - 1] * 2)
        if not np.isfinite(corners).all():
            raise ValueError(f"the box {annotation['bbox']} is not finite")
        if (box[:2] >= box[2:]).any():
            continue
        if not isinstance(polygons := annotation.get("segmentation", []), list):
            raise ValueError("an object that is no crowd has a mask, not polygons. Use vision.datasets.CocoDetection")
        for number, polygon in enumerate(polygons):
            with np.errstate(over="ignore"):
                points.append(np.array(polygon, np.float32).reshape(-1, 2))
            if len(points[-1]) < 3 or not np.isfinite(points[-1]).all():
                raise ValueError("a polygon needs at least three finite points")
            index += [(point, number, len(boxes)) for point in range(len(points[-1]))]
        boxes.append(box)
        labels.append(label_of[annotation["category_id"]])
    as_rows = np.array(boxes, np.float32).reshape(-1, 4), np.array(index, np.int32).reshape(-1, 3)
    return as_rows[0], np.array(labels, np.int32), np.concatenate(points), as_rows[1]


class _Images(NamedTuple):
    path: str
    folder: str
    images: list[_Image]
    labels: dict[Any, int]
    share: Share
    shuffle: bool
    group_by_aspect_ratio: bool
    stride_partition: bool

    def _own(self, order: np.ndarray) -> np.ndarray:
        shard, shards, _ = self.share
        return order[shard::shards] if self.stride_partition else np.array_split(order, shards)[shard]

    def _epoch(self, seed: int, epoch: int) -> list[int]:
        count, size = len(self.images), self.share.batch_size
        order = self._own(random_at(seed, epoch).permutation(count) if self.shuffle else np.arange(count)).tolist()
        if not self.group_by_aspect_ratio:
            return order
        head = -epoch * len(order) % size  # these complete the batch that the last epoch began
        grouped, waiting = order[:head], collections.defaultdict(list)
        for number in order[head:]:
            waiting[group := self.images[number].height // self.images[number].width].append(number)
            if len(waiting[group]) == size:
                grouped += waiting.pop(group)
        return grouped + [number for left_over in waiting.values() for number in left_over]

    def _sample(self, image: _Image) -> tuple[Any, ...]:
        try:
            targets = _targets(image, self.labels)
        except _SIGNS_OF_DAMAGE as fault:
            raise _malformed(self.path, f"the annotations of image {image.id}", fault) from None
        path = os.path.join(self.folder, image.file_name)
        return path, np.fromfile(path, np.uint8), image.id, (image.height, image.width), *targets

    def read(self, seed: int, number: int, current: tuple[int, list[int]] | None) -> tuple[list[Any], Any]:
        size, samples = self.share.batch_size, []
        per_epoch = len(current[1] if current else self._own(np.arange(len(self.images))))
        for place in range(number * size, (number + 1) * size):
            epoch, index = divmod(place, per_epoch)
            if current is None or current[0] != epoch:
                current = epoch, self._epoch(seed, epoch)
            samples.append(self._sample(self.images[current[1][index]]))
        return samples, current


class COCOReader(Reader):
    """Each call gives image files, ids, (height, width), boxes, labels, polygons' points, and the points' index.

    The ids and sizes are tensors, and the rest tensor buffers. Boxes are (x1, y1, x2, y2) with both ends included,
    labels count from 1, and a row of the index is (point, polygon, object). Crowds are left out.

    >>> import json, pathlib
    >>> image = {"id": 7, "file_name": "a.ppm", "height": 10, "width": 20}
    >>> thing = {"image_id": 7, "category_id": 30, "bbox": [1, 2, 4, 5]}
    >>> content = {"images": [image], "annotations": [thing], "categories": [{"id": 30}]}
    >>> _ = pathlib.Path("a.json").write_text(json.dumps(content)), pathlib.Path("a.ppm").write_bytes(b"P6")
    >>> files, ids, sizes, boxes, labels, points, index = COCOReader("a.json", ".", 1)()
    >>> ids, boxes.numpy()[0].tolist()
    (tensor([7]), [[1.0, 2.0, 4.0, 6.0]])
    """

    def __init__(
        self,
        annotation_file: checks.Path,
        image_dir: checks.Path,
        batch_size: int,
        shuffle: bool = True,
        random_seed: int | None = None,
        group_by_aspect_ratio: bool = True,
        remove_images_without_annotations: bool = True,
        stride_partition: bool = True,
        device: Any = None,
        placement: Any = None,
        sbp: Any = None,
    ) -> None:
        super().__init__(batch_size, device, placement, sbp)
        path = os.fspath(annotation_file)
        images, labels = _read_annotations(path, keeps_all=not remove_images_without_annotations)
        if len(images) < self._share.shards:
            raise ValueError(
                f"COCOReader: {path!r} has {len(images)} usable images, for {self._share.shards} shards."
                " Pass remove_images_without_annotations=False to keep the others."
            )
        order = bool(shuffle), bool(group_by_aspect_ratio), bool(stride_partition)
        self._order = dict(zip(_Images._fields[-3:], order)) | {"images": len(images)}
        self._choose_seed(random_seed, is_random=shuffle, is_shared=True)
        if self._spread.shard is not None:
            self._source = _Images(path, os.path.abspath(image_dir), images, labels, self._share, *order)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | self._order

    def forward(self) -> tuple[Any, ...]:
        samples = self._next() or []
        paths, files, ids, sizes, *targets = ([sample[part] for sample in samples] for part in range(8))
        images, *ragged = (assembled(part, [self.batch_size], self._spread, paths) for part in (files, *targets))
        return images, dense_like(images, ids, (), dtypes.int64), dense_like(images, sizes, (2,), dtypes.int32), *ragged
