"""Convert Fashion-MNIST, or other grey images in the same four IDX files, to OFRecord, and train from the records."""

import argparse
import io
import sys
import tempfile
import time
from pathlib import Path

import PIL.Image
from tqdm import trange
from train_classifier import network

import fluvial as flow
from fluvial import nn
from fluvial.extras import data
from fluvial.vision.datasets import FashionMNIST

PARTS, TEST_BATCH = 4, 500


def convert(split: FashionMNIST, folder: Path) -> None:
    """Each record has a PNG file and a label."""
    folder.mkdir(parents=True, exist_ok=True)
    for part in range(PARTS):
        with data.OFRecordWriter(folder / f"part-{part}") as writer:
            for pixels, label in zip(split.data.numpy()[part::PARTS], split.targets.numpy()[part::PARTS]):
                PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
                writer.write({"image": file.getvalue(), "label": label})


class Batches(nn.Module):
    def __init__(self, folder: Path, batch_size: int, shuffle: bool) -> None:
        super().__init__()
        self.records = nn.OFRecordReader(folder, batch_size, PARTS, random_shuffle=shuffle, shuffle_after_epoch=shuffle)
        self.images = nn.OFRecordImageDecoder("image", color_space="GRAY")
        self.labels = nn.OFRecordRawDecoder("label", (), flow.int64)
        self.normalize = nn.CropMirrorNormalize("GRAY", std=[255])

    def forward(self) -> tuple[flow.Tensor, flow.Tensor]:
        records = self.records()
        return self.normalize(self.images(records)), self.labels(records)


@flow.no_grad()
def accuracy(model: nn.Module, folder: Path, count: int) -> float:
    model.eval()
    batches = Batches(folder, TEST_BATCH, shuffle=False)
    hits = [model(images).argmax(1) == labels for images, labels in (batches() for _ in range(0, count, TEST_BATCH))]
    return flow.cat(hits)[:count].float().mean().item()  # the last batch wraps around


def train(records: Path, options: argparse.Namespace) -> None:
    try:
        training, test = FashionMNIST(options.data, train=True), FashionMNIST(options.data, train=False)
        convert(training, records / "train")
        convert(test, records / "test")
    except (OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"error: {failure}")

    flow.manual_seed(options.seed)
    batches = Batches(records / "train", options.batch_size, shuffle=True)
    model = network(classes=training.targets.max().item() + 1).eval()
    model(flow.zeros(1, 1, *training.data.shape[1:]))  # the lazy layers learn their sizes
    steps = max(len(training) // options.batch_size, 1)
    optimizer = flow.optim.AdamW(model.parameters())
    schedule = flow.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=options.epochs * steps)
    loss_of = flow.compile(lambda images, labels: nn.functional.cross_entropy(model(images), labels))

    for epoch in range(1, options.epochs + 1):
        start, total = time.perf_counter(), 0.0
        model.train()
        for _ in trange(steps, desc=f"epoch {epoch}", leave=False, disable=None):
            optimizer.zero_grad()
            loss = loss_of(*batches())
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        score, seconds = accuracy(model, records / "test", len(test)), time.perf_counter() - start
        print(f"epoch {epoch}: loss {total / steps:.3f}, test accuracy {score:.2%}, {seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--records", type=Path, help="where to keep the records (default: a temporary folder)")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.epochs, options.batch_size) < 1:
        parser.error("--epochs and --batch-size must be positive.")
    with tempfile.TemporaryDirectory() as scratch:
        train(options.records or Path(scratch), options)


if __name__ == "__main__":
    main()
