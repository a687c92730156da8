"""Train a small convolutional network on Fashion-MNIST, or on other grey images in the same four IDX files.

Debian's package dataset-fashion-mnist puts them in the default folder. They are also at
https://github.com/zalandoresearch/fashion-mnist.
"""

import argparse
import gzip
import math
import struct
import sys
import time
import zlib
from pathlib import Path

from tqdm import tqdm

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.utils.data import DataLoader, TensorDataset


def read_idx(folder: Path, name: str, ndim: int) -> Tensor:
    """An IDX file of bytes, compressed or not: a tag, the sizes, then the values."""
    path = next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)
    if path is None:
        raise FileNotFoundError(f"{folder} has neither {name} nor {name}.gz. See --help for where to get the data.")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        tag, *shape = struct.unpack_from(f">{1 + ndim}I", content)
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as fault:
        raise ValueError(f"{path} is damaged: {fault}") from None
    start = 4 * (1 + ndim)
    if tag != 0x800 + ndim or len(content) != start + math.prod(shape):
        raise ValueError(f"{path} is not a whole IDX file of bytes in {ndim} dimensions.")
    return flow.frombuffer(content, dtype=flow.uint8, offset=start).view(shape)


def read_split(folder: Path, split: str) -> TensorDataset:
    images, labels = (
        read_idx(folder, f"{split}-images-idx3-ubyte", 3),
        read_idx(folder, f"{split}-labels-idx1-ubyte", 1),
    )
    return TensorDataset(images.unsqueeze(1), labels.long())


def network(classes: int) -> nn.Module:
    def stage(channels: int) -> list[nn.Module]:
        return [nn.LazyConv2d(channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU(), nn.MaxPool2d(2)]

    head = nn.Flatten(), nn.LazyLinear(128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, classes)
    return nn.Sequential(*stage(32), *stage(64), *head)


@flow.no_grad()
def accuracy(model: nn.Module, data: TensorDataset) -> float:
    model.eval()
    right = sum((model(images / 255).argmax(1) == labels).sum().item() for images, labels in DataLoader(data, 500))
    return right / len(data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--workers", type=int, default=0, help="processes that load batches")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="where to write the trained weights")
    options = parser.parse_args()
    if min(options.epochs, options.batch_size, options.workers + 1) < 1:
        parser.error("--epochs and --batch-size must be positive, and --workers cannot be negative.")
    try:
        train, test = read_split(options.data, "train"), read_split(options.data, "t10k")
    except (OSError, ValueError) as failure:
        sys.exit(f"error: {failure}")

    flow.manual_seed(options.seed)
    model = network(classes=train.tensors[1].max().item() + 1).eval()
    model(train.tensors[0][:1] / 255)  # the lazy layers learn their sizes
    loader = DataLoader(train, options.batch_size, shuffle=True, num_workers=options.workers)
    optimizer = flow.optim.AdamW(model.parameters())
    schedule = flow.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=options.epochs * len(loader))
    loss_of = flow.compile(lambda images, labels: nn.functional.cross_entropy(model(images / 255), labels))

    for epoch in range(1, options.epochs + 1):
        start, total = time.perf_counter(), 0.0
        model.train()
        for images, labels in tqdm(loader, f"epoch {epoch}", leave=False, disable=None):
            optimizer.zero_grad()
            loss = loss_of(images, labels)
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        score, seconds = accuracy(model, test), time.perf_counter() - start
        print(f"epoch {epoch}: loss {total / len(loader):.3f}, test accuracy {score:.2%}, {seconds:.0f} s")
    if options.save:
        flow.save(model.state_dict(), options.save)


if __name__ == "__main__":
    main()
