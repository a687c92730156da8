"""Train the classifier of train_classifier.py in floats, then fine-tune it with quantized weights and activations."""

import argparse
import sys
import time
from pathlib import Path

from train_classifier import accuracy, network, read_split

import fluvial as flow
from fluvial import nn
from fluvial.extras.quantization import QatConv2d, QatLinear
from fluvial.utils.data import DataLoader


def quantized(layer: nn.Module, bits: int) -> nn.Module:
    options = {"quantization_bit": bits, "quantization_scheme": "affine", "weight_quant_per_layer": False}
    if isinstance(layer, nn.Conv2d):
        sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride, layer.padding
        twin = QatConv2d(*sizes, bias=layer.bias is not None, **options)
    elif isinstance(layer, nn.Linear):
        twin = QatLinear(layer.in_features, layer.out_features, **options)
    else:
        return layer
    twin.weight, twin.bias = layer.weight, layer.bias
    return twin


def train(model: nn.Module, loader: DataLoader, epochs: int, rate: float) -> None:
    optimizer = flow.optim.AdamW(model.train().parameters())
    schedule = flow.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=epochs * len(loader))
    loss_of = flow.compile(lambda images, labels: nn.functional.cross_entropy(model(images / 255), labels))
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            loss_of(images, labels).backward()
            optimizer.step()
            schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=2, help="in floats. One more is quantized")
    parser.add_argument("--bits", type=int, default=4, choices=range(2, 9))
    parser.add_argument("--batch-size", type=int, default=128)
    options = parser.parse_args()
    if min(options.epochs, options.batch_size) < 1:
        parser.error("--epochs and --batch-size must be positive.")
    try:
        train_set, test_set = read_split(options.data, train=True), read_split(options.data, train=False)
    except (OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"error: {failure}")

    flow.manual_seed(0)
    model, start = network(classes=train_set.tensors[1].max().item() + 1).eval(), time.perf_counter()
    model(train_set.tensors[0][:1] / 255)  # the lazy layers learn their sizes
    loader = DataLoader(train_set, options.batch_size, shuffle=True)
    train(model, loader, options.epochs, 3e-3)
    print(f"floats: test accuracy {accuracy(model, test_set):.2%}, {time.perf_counter() - start:.0f} s")

    model = nn.Sequential(*(quantized(layer, options.bits) for layer in model))
    train(model, loader, 1, 5e-4)
    print(f"{options.bits} bits: test accuracy {accuracy(model, test_set):.2%}, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
