"""Train a small convolutional network on Fashion-MNIST, or on other grey images in the same four IDX files.

Debian's package dataset-fashion-mnist puts them in the default folder. They are also at
https://github.com/zalandoresearch/fashion-mnist.
"""

import argparse
import sys
import time
from pathlib import Path

from tqdm import tqdm

import fluvial as flow
from fluvial import nn
from fluvial.utils.data import DataLoader, TensorDataset
from fluvial.vision.datasets import FashionMNIST


def read_split(folder: Path, train: bool) -> TensorDataset:
    split = FashionMNIST(folder, train)
    return TensorDataset(split.data.unsqueeze(1), split.targets)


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
        train, test = read_split(options.data, train=True), read_split(options.data, train=False)
    except (OSError, RuntimeError, ValueError) as failure:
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
