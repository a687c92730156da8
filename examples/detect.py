"""Find the objects in a photo with DETR. Prints each, and writes the photo with labelled boxes.

Needs the extras `pretrained` and `vision`.
"""

import argparse
import json
import sys
from pathlib import Path

import fluvial as flow
from fluvial import vision
from fluvial.models import DETR, detr_input, load_detr, pretrained_file


def detector(options: argparse.Namespace) -> tuple[DETR, dict[int, str]]:
    """The model, and the names of its classes."""
    if options.annotations:
        photos = vision.datasets.CocoDetection(".", options.annotations)
        names = {n: photos.coco.cats.get(id, {}).get("name", id) for n, id in enumerate(photos.category_ids())}
    elif Path(options.model).is_file():  # the original release's files have no names
        names = {}
    else:
        settings = json.loads(pretrained_file(options.model, "config.json").read_bytes())
        names = {int(n): name for n, name in settings.get("id2label", {}).items()}
    model = load_detr(options.model, classes=len(names) if options.annotations else None)
    if options.weights:
        weights = flow.load(options.weights)["model"]
        if (classes := len(weights.get("classifier.bias", [0])) - 1) != model.config.classes:
            raise ValueError(f"{options.weights} has {classes} classes. Name its training set with --annotations.")
        model.load_state_dict(weights)
    return model, names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--output", type=Path, help="the default is NAME.detected.png, in this folder")
    parser.add_argument(
        "--model", default="facebook/detr-resnet-50", help="a name on the Hugging Face hub, a folder or a .pth file"
    )
    parser.add_argument("--weights", metavar="CHECKPOINT", help="from `fluvial train`, such as output/detr/best")
    parser.add_argument("--annotations", metavar="JSON", help="the training set of --weights, for its classes")
    parser.add_argument("--threshold", type=float, default=0.9, help="the least score that counts")
    parser.add_argument("--size", type=int, default=800, help="the short side that the model sees")
    options = parser.parse_args()
    if options.annotations and not options.weights:
        parser.error("--annotations needs --weights.")
    output = options.output or Path(f"{options.photo.stem}.detected.png")

    try:
        photo = vision.io.open_image(options.photo)
        model, names = detector(options)
        with flow.no_grad():
            predicted = model(detr_input(photo, options.size)[None])
        ((scores, labels, boxes),) = predicted.detections([photo.size[::-1]], options.threshold)
        captions = [f"{names.get(n, n)} {score:.4f}" for n, score in zip(labels.tolist(), scores.tolist())]
        for caption, box in zip(captions, boxes.tolist()):
            print(caption, [round(side, 1) for side in box])
        pixels = vision.transforms.functional.pil_to_tensor(photo)
        if captions:
            pixels = vision.utils.draw_bounding_boxes(
                pixels, boxes, captions, width=3, fill_labels=True, label_colors="white"
            )
        vision.transforms.functional.to_pil_image(pixels).save(output)
    except (ImportError, OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"error: {failure}")
    print(f"{len(captions)} objects; wrote {output}", file=sys.stderr)


if __name__ == "__main__":
    main()
