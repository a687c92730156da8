"""Train on ever-changing shapes for a long time, and print the memory that the process holds as it goes."""

import argparse
import random
import time

from steps import MODES, resident_megabytes, training_step

import fluvial as flow
from fluvial import nn
from fluvial.models import GPT, GPTConfig


def language(mode):
    """Batches of 1 to 8 sequences, of 2 to 256 tokens: 2,040 shapes."""
    model = GPT(GPTConfig(vocab_size=256, context=256, layers=2, heads=4, width=64))
    step = training_step(mode, model, lambda tokens: model(tokens)[0].logsumexp(-1).mean())
    return lambda: step(flow.randint(256, (random.randint(1, 8), random.randint(2, 256))))


def images(mode):
    """Batches of 2 to 5 images, of 16 to 96 pixels each way: 26,244 shapes."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 5, 2, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.GELU(), nn.Upsample(scale_factor=2, mode="bilinear")),
        nn.Conv2d(32, 1, 1),
    )
    step = training_step(mode, model, lambda pixels: model(pixels).square().mean())
    return lambda: step(flow.randn(random.randint(2, 5), 3, random.randint(16, 96), random.randint(16, 96)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=MODES, help=f"any of {', '.join(MODES)}; they take turns")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--reports", type=int, default=30)
    options = parser.parse_args()
    random.seed(0)
    steps = [task(mode) for mode in options.modes for task in (language, images)]
    start, count = time.monotonic(), 0
    for report in range(1, options.reports + 1):
        minutes = options.minutes * report / options.reports
        while time.monotonic() < start + 60 * minutes:
            assert steps[count % len(steps)]().isfinite()
            count += 1
        kernels = flow.compiler.kernel_count()
        print(f"{minutes:5.1f} min {count:8} steps {resident_megabytes():6.0f} MB {kernels:4} kernels", flush=True)


if __name__ == "__main__":
    main()
