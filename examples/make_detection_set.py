"""Make a small detection set in COCO's format, by pasting Fashion-MNIST items on your photos.

The boxes are derived from where the items were pasted. examples/configs/detr.yaml trains on the result.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import fluvial as flow
from fluvial import vision

CATEGORIES = {1: "trouser", 8: "bag", 9: "ankle boot"}  # Fashion-MNIST's labels serve as the ids


def scene(background, items, rng):
    """A crop of the photo with one to three items on it, and their categories and boxes."""
    width, height = rng.integers(160, 240, 2).tolist()
    photo = vision.transforms.RandomResizedCrop((height, width))(background)
    objects = []
    for number in rng.choice(len(items), rng.integers(1, 4)):
        shape, category = items[number]
        side = int(rng.integers(48, 96))
        shape = shape.resize((side, side), Image.Resampling.BILINEAR)
        mask = shape.point(lambda grey: 255 * (grey > 24))
        left, top = int(rng.integers(width - side)), int(rng.integers(height - side))
        photo.paste(shape, (left, top), mask)
        x0, y0, x1, y1 = mask.getbbox()
        objects.append({"category_id": category, "bbox": [left + x0, top + y0, x1 - x0, y1 - y0]})
    return photo, objects


def write_split(name, count, options, rng):
    clothes = vision.datasets.FashionMNIST(options.fashion_mnist, train=name == "train")
    items = [item for item in map(clothes.__getitem__, range(min(len(clothes), 5000))) if item[1] in CATEGORIES]
    backgrounds, images, annotations = list(map(vision.io.open_image, options.photos)), [], []
    (options.output / "images").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        photo, objects = scene(backgrounds[number % len(backgrounds)], items, rng)
        images.append({"id": number, "file_name": f"{name}{number}.png", "width": photo.width, "height": photo.height})
        photo.save(options.output / "images" / images[-1]["file_name"])
        annotations += [one | {"image_id": number, "id": n} for n, one in enumerate(objects, len(annotations) + 1)]
    categories = [{"id": id, "name": name} for id, name in CATEGORIES.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (options.output / f"{name}.json").write_text(json.dumps(content))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path, help="the backgrounds")
    parser.add_argument("--fashion-mnist", type=Path, default="/usr/share/datasets/fashion-mnist", metavar="FOLDER")
    parser.add_argument("--output", type=Path, default="data")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    flow.manual_seed(0)
    try:
        for name, count in ("train", 400), ("held_out", 40):
            write_split(name, count, options, rng)
    except (ImportError, OSError, RuntimeError) as failure:
        sys.exit(f"error: {failure}")


if __name__ == "__main__":
    main()
