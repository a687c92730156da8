"""Images with objects, in COCO's JSON format."""

from __future__ import annotations

import contextlib
import copy
import io
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fluvial.core.optional import require
from fluvial.vision.datasets.vision import Folder, JointTransform, Transform, VisionDataset
from fluvial.vision.photos import as_rgb, decoding, upright

if TYPE_CHECKING:
    from PIL.Image import Image


def _is_file_name(name: Any) -> bool:
    try:
        return isinstance(name, str) and bool(os.path.basename(os.fsencode(name))) and "\0" not in name
    except UnicodeEncodeError:
        return False


def _check_records(dataset: Any) -> None:
    if not isinstance(dataset, dict) or not isinstance(dataset.get("images"), list):
        raise ValueError('it has no list of "images"')
    if len({image["id"] for image in dataset["images"]}) != len(dataset["images"]):
        raise ValueError("two of its images have the same id")
    if nameless := [image["id"] for image in dataset["images"] if not _is_file_name(image.get("file_name"))]:
        raise ValueError(f'image {nameless[0]} has no "file_name"')
    for image in dataset["images"]:
        try:
            _labelled_size(image)
        except (OverflowError, TypeError, ValueError):
            raise ValueError(f"the width or height of image {image['id']} is not a number") from None


def _labelled_size(record: dict[str, Any]) -> tuple[int, ...]:
    return tuple(int(record.get(side) or 0) for side in ("width", "height"))


def _category_ids(coco: Any) -> list[int]:
    used = (one["category_id"] for one in coco.dataset.get("annotations", ()) if "category_id" in one)
    return sorted({*coco.cats, *used})


def _indexed(path: Path) -> Any:
    coco = require("pycocotools.coco").COCO()
    try:
        coco.dataset = json.loads(path.read_bytes())
        _check_records(coco.dataset)
        with contextlib.redirect_stdout(io.StringIO()):  # it reports its progress
            coco.createIndex()
        try:
            sorted(coco.imgs), _category_ids(coco)
        except TypeError:
            raise ValueError("its ids mix types. Give every record an integer category_id and image_id") from None
        if coco.anns and coco.imgs and coco.imgs.keys().isdisjoint(coco.imgToAnns):
            raise ValueError(f"no image_id, such as {next(iter(coco.imgToAnns))!r}, is the id of an image")
    except UnicodeDecodeError as fault:
        raise ValueError(f"CocoDetection: cannot read {path}: {fault}. Save it as UTF-8.") from None
    except (KeyError, RecursionError, TypeError, ValueError) as fault:
        reason = f"a record lacks {fault}" if isinstance(fault, KeyError) else fault
        raise ValueError(f"CocoDetection: {path} is not a COCO annotation file: {reason}.") from None
    return coco


class CocoDetection(VisionDataset):
    """Pairs of an RGB image and the list of its annotations, crowds included. `coco` is pycocotools' index of them.

    A photo is turned upright, unless the width and height in `annFile` show that it was labelled as it is stored.

    >>> import json, pathlib
    >>> flow.vision.utils.save_image(flow.rand(3, 6, 8), "a.png")
    >>> box = {"id": 1, "image_id": 5, "category_id": 2, "bbox": [1, 1, 4, 3]}
    >>> content = {"images": [{"id": 5, "file_name": "a.png"}], "annotations": [box]}
    >>> _ = pathlib.Path("a.json").write_text(json.dumps(content))
    >>> image, annotations = CocoDetection(".", "a.json")[0]
    >>> image.size, annotations == [box]
    ((8, 6), True)
    """

    def __init__(
        self,
        root: Folder,
        annFile: Folder,
        transform: Transform = None,
        target_transform: Transform = None,
        transforms: JointTransform = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.coco = _indexed(Path(annFile).expanduser())
        self.ids = sorted(self.coco.imgs)

    def category_ids(self) -> list[int]:
        """Those that are listed or used, in order."""
        return _category_ids(self.coco)

    def _path_of(self, id: int) -> Path:
        """The file of the image with this id."""
        return Path(self.root, self.coco.imgs[id]["file_name"].replace("\\", "/"))

    def _load_image(self, id: int) -> Image:
        record, path = self.coco.imgs[id], self._path_of(id)
        with decoding(path) as stored:
            image = upright(stored)
            labelled = _labelled_size(record)
            image = as_rgb(stored if labelled == stored.size != image.size else image)
        if all(labelled) and labelled != image.size:
            raise ValueError(
                f"CocoDetection: {path} has the size {image.size}, but its annotations are for {labelled}. "
                "Use the images that were labelled, or correct the width and height in the annotation file."
            )
        return image

    def _load_target(self, id: int) -> list[Any]:
        return copy.deepcopy(self.coco.imgToAnns.get(id, []))  # a transform must not edit the ground truth

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.transforms(self._load_image(self.ids[index]), self._load_target(self.ids[index]))

    def __len__(self) -> int:
        return len(self.ids)
