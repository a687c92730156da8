"""Find the objects in a photo with DETR. Prints each, and writes the photo with labelled boxes.

Needs the extras `pretrained` and `vision`.
"""

import argparse
import json
import sys
from pathlib import Path

import fluvial as flow
from fluvial import vision
from fluvial.models import detr_input, load_detr, pretrained_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--output", type=Path, help="the default is NAME.detected.png, in this folder")
    parser.add_argument(
        "--model", default="facebook/detr-resnet-50", help="a name on the Hugging Face hub, or a folder"
    )
    parser.add_argument("--threshold", type=float, default=0.9, help="the least score that counts")
    parser.add_argument("--size", type=int, default=800, help="the short side that the model sees")
    options = parser.parse_args()
    output = options.output or Path(f"{options.photo.stem}.detected.png")

    try:
        photo = vision.io.open_image(options.photo)
        names = json.loads(pretrained_file(options.model, "config.json").read_bytes()).get("id2label", {})
        with flow.no_grad():
            predicted = load_detr(options.model)(detr_input(photo, options.size)[None])
        ((scores, labels, boxes),) = predicted.detections([photo.size[::-1]], options.threshold)
        captions = [f"{names.get(str(n), n)} {score:.4f}" for n, score in zip(labels.tolist(), scores.tolist())]
        for caption, box in zip(captions, boxes.tolist()):
            print(caption, [round(side, 1) for side in box])
        pixels = vision.transforms.functional.pil_to_tensor(photo)
        if captions:
            pixels = vision.utils.draw_bounding_boxes(
                pixels, boxes, captions, width=3, fill_labels=True, label_colors="white"
            )
        vision.transforms.functional.to_pil_image(pixels).save(output)
    except (ImportError, OSError, ValueError) as failure:
        sys.exit(f"error: {failure}")
    print(f"{len(captions)} objects; wrote {output}", file=sys.stderr)


if __name__ == "__main__":
    main()
